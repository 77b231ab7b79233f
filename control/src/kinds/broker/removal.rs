//! Brokers that have gone. One that was deleted loses first its route, then its logs. One that is
//! *missing* (pruned, or gone with no deletion that a controller saw) keeps both. The store gives
//! its namesake the former UID, so to the reconciler it simply returns.

use std::sync::Arc;

use switchyard_model::{Placement, Uid};
use tokio::sync::Mutex;

use super::messages::{LogChange, LogEvent};
use super::{BrokerState, Brokers};
use crate::key::Key;
use crate::runtime::{Claimant, Dependency, StorageClaim};
use crate::shared::context::Context;

/// A Broker whose logs go once the revision that removes its route is stored.
pub(super) struct Retired {
    claimant: Claimant,
    claim: StorageClaim,
    turn: Arc<Mutex<()>>,
}

impl Brokers {
    /// Takes on the routes and claims of earlier leaders, and parts with the Brokers that are gone.
    pub(super) fn inherit_logs(&mut self, cx: &mut Context<Self>) {
        for route in cx.table.brokers().values().filter(|route| route.external) {
            self.topic_holders.hold(&route.log, &route.uid);
        }
        for (key, claimant, claim) in cx.inherited() {
            if let Some(log) = claim.as_ref().and_then(|claim| claim.external.as_ref()) {
                self.topic_holders.hold(log, claimant.uid());
            }
            let broker = BrokerState::new(claimant, claim);
            if cx.is_at(&key, &broker.uid) {
                self.present.insert(key, broker);
            } else {
                self.part_with(cx, &key, broker);
            }
        }
    }

    /// The state of the Broker at `key`, missing or not.
    pub(super) fn take(&mut self, key: &Key) -> Option<BrokerState> {
        self.present.remove(key).or_else(|| self.missing.remove(key))
    }

    /// Parts with the Broker that was at `key`, unless it has this UID.
    pub(super) fn forget_unless(&mut self, cx: &mut Context<Self>, key: &Key, uid: Option<&str>) {
        let known = self.present.get(key).or(self.missing.get(key));
        if known.is_some_and(|known| uid != Some(&known.uid))
            && let Some(gone) = self.take(key)
        {
            self.part_with(cx, key, gone);
            cx.set_connection(key, None);
            cx.wake(Dependency::Object(key.clone()));
        }
    }

    fn part_with(&mut self, cx: &mut Context<Self>, key: &Key, mut broker: BrokerState) {
        let Some(missing) = cx.missing(key, &broker.uid) else {
            cx.inventory().remove(key, &broker.uid);
            self.events.push(LogEvent::new(key, &broker.uid, LogChange::Deleted));
            return self.retire(cx, broker);
        };
        self.events.push(LogEvent::new(key, &broker.uid, LogChange::Missing));
        cx.update(&broker.uid, |route| route.missing = Some(missing));
        cx.inventory().add(key, &broker.uid, missing);
        broker.view = None;
        self.missing.insert(key.clone(), broker);
    }

    /// Opens the log to senders again, if the Broker was missing.
    pub(super) fn welcome(&mut self, cx: &mut Context<Self>, key: &Key, uid: &Uid) {
        cx.inventory().restore(key, uid);
        if cx.update(uid, |route| route.missing = None) {
            self.events.push(LogEvent::new(key, uid, LogChange::Returned));
        }
    }

    fn retire(&mut self, cx: &mut Context<Self>, broker: BrokerState) {
        let BrokerState { uid, claimant, log, .. } = broker;
        let route = cx.route(&uid).cloned();
        cx.delete(&uid);
        if let Some(mut claim) = log.claim {
            // The claim still has the login that last worked, since the Secret often goes first.
            let is_revoked = |it: &Arc<Placement>| it.access.credentials.is_revoked();
            if let Some(route) = route.filter(|it| !it.cluster.as_ref().is_some_and(is_revoked)) {
                claim.cluster.clone_from(&route.cluster);
            }
            claim.external.take_if(|topic| !self.topic_holders.is_held_by(topic, &uid));
            self.retired.push(Retired { claimant, claim, turn: log.turn });
        }
    }

    pub(super) fn sweep_retired(&mut self) {
        for Retired { claimant, claim, turn } in self.retired.drain(..) {
            self.jobs.spawn(self.storage.clone().first_sweep(claimant, claim, turn));
        }
    }
}
