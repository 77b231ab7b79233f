//! Objects that are *missing*: pruned, or gone with no deletion that a controller saw. What they
//! have in storage is kept. The store gives a namesake the UID that all of it is keyed by, so to
//! the reconcilers a missing object simply returns.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use switchyard_model::{BrokerRoute, Change, Missing, TriggerRoute, Uid, unix_now};

use super::Reconciler;
use super::broker::BrokerState;
use super::inventory::Inventory;
use crate::key::Key;

#[derive(Default)]
pub(super) struct Kept {
    /// Apart from the others, so that nothing visits their logs or subscribes to them.
    brokers: HashMap<Key, BrokerState>,
    pub(super) inventory: Inventory,
}

impl Reconciler {
    /// The state of the Broker at `key`, missing or not.
    pub(super) fn take_broker(&mut self, key: &Key) -> Option<BrokerState> {
        self.brokers.remove(key).or_else(|| self.kept.brokers.remove(key))
    }

    /// Keeps the logs of a Broker that is missing, and retires one that was deleted.
    pub(super) fn part_with_broker(&mut self, key: &Key, mut broker: BrokerState) {
        let triggers = self.table.triggers_of(&broker.uid);
        self.queue_missing_triggers(&broker.uid);
        let Some(missing) = self.resources.missing(key, &broker.uid) else {
            self.kept.inventory.remove(key, &broker.uid);
            return self.retire(broker);
        };
        for trigger in triggers.values().filter(|it| it.delivery.is_some()) {
            let held = TriggerRoute { delivery: None, ..(**trigger).clone() };
            self.stage(Change::PutTrigger(Arc::new(held)));
        }
        self.mark_broker(&broker.uid, Some(missing));
        self.kept.inventory.add(key, &broker.uid, missing);
        broker.view = None;
        self.kept.brokers.insert(key.clone(), broker);
    }

    /// Opens the log to senders again, if the Broker was missing.
    pub(super) fn welcome_broker(&mut self, key: &Key, broker: &mut BrokerState) {
        self.kept.inventory.restore(key, &broker.uid);
        if self.mark_broker(&broker.uid, None) {
            self.queue_missing_triggers(&broker.uid);
            // The visit that was to end their claims may have been dropped.
            let triggers = self.table.triggers_of(&broker.uid);
            let deleted = triggers.values().filter(|it| it.deleted);
            broker.log.ending.extend(deleted.map(|it| it.uid.clone()));
        }
    }

    /// Returns whether that changed its route.
    fn mark_broker(&mut self, uid: &Uid, missing: Option<Missing>) -> bool {
        let route = self.table.brokers().get(uid).filter(|it| it.missing != missing);
        let Some(route) = route else { return false };
        self.stage(Change::PutBroker(Arc::new(BrokerRoute { missing, ..(**route).clone() })));
        true
    }

    fn queue_missing_triggers(&mut self, broker: &Uid) {
        for trigger in self.table.triggers_of(broker).values().filter(|it| it.missing.is_some()) {
            self.queue.push(Key::trigger(&trigger.namespace, &trigger.name));
        }
    }

    /// Holds the cursor of a Trigger that is missing, and returns whether it is. It stops matching,
    /// or it would keep events from its route and from a fallback. When it returns, its filter
    /// covers the time between.
    pub(super) fn keep_trigger(&mut self, key: &Key, uid: &Uid) -> bool {
        let Some(route) = self.table.triggers().get(uid).cloned() else { return false };
        let Some(mut missing) = self.resources.missing(key, uid) else { return false };
        let has_broker =
            self.table.brokers().get(&route.broker).is_some_and(|it| it.missing.is_none());
        // A Trigger has no finalizer, so it may well have been deleted while no controller led.
        if missing.until.is_none() && has_broker {
            let (now, stated) = (unix_now(), route.missing.and_then(|it| it.until));
            let until = stated.unwrap_or(now + self.config.keep_missing.as_secs());
            if until <= now && self.resources.give_up(key, uid) {
                return false;
            }
            missing.until = Some(until);
            self.set_alarm(key, Duration::from_secs(until.saturating_sub(now)));
        }
        let kept = TriggerRoute { delivery: None, missing: Some(missing), ..(*route).clone() };
        self.ask_for_end(&kept);
        if kept != *route {
            self.stage(Change::PutTrigger(Arc::new(kept)));
        }
        self.kept.inventory.add(key, uid, missing);
        true
    }

    pub(super) fn welcome_trigger(&mut self, key: &Key, uid: &Uid) {
        self.kept.inventory.restore(key, uid);
        if let Some(route) = self.table.triggers().get(uid).filter(|it| it.missing.is_some()) {
            let present = TriggerRoute { missing: None, ..(**route).clone() };
            self.stage(Change::PutTrigger(Arc::new(present)));
        }
    }
}
