//! Everything one process decides for one Broker. Records, outcomes and the time go in, and
//! actions come out; nothing here waits or does I/O, so a simulation can drive it.

mod action;
mod backoff;
mod cursor;
mod lane;
mod ownership;
mod page;
mod reading;
mod rules;
#[cfg(test)]
mod tests;
mod trigger;
mod unread;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use slab::Slab;
use switchyard_filter::{Matcher, RuntimeError, Slot};
use switchyard_routing::{BrokerRoute, Revision, TriggerRoute, Uid};
use switchyard_storage::Offset;

pub(crate) use self::action::{Action, Attempt, Leg, Outcome};
use self::lane::Lane;
use self::ownership::Partition;
pub(crate) use self::rules::{Aftermath, Update};
use self::trigger::Trigger;
pub(crate) use self::unread::Unread;
use crate::budget::{Budget, Room, Tenant};
use crate::clock::Millis;

/// How often a lane with a backlog looks at its share, which other Brokers change unannounced.
const ROOM_RECHECK: Millis = 250;

pub(crate) struct Engine {
    broker: Arc<BrokerRoute>,
    revision: Revision,
    tenant: Arc<Tenant>,
    matcher: Matcher,
    triggers: Slab<Trigger>,
    slots: HashMap<Uid, Slot>,
    partitions: BTreeMap<u32, Partition>,
    timers: BTreeSet<(Millis, Slot)>,
    /// The Triggers to which something has happened since the last poll.
    touched: Vec<Slot>,
    /// How often each filter has failed since the last poll, and the first cause.
    filter_errors: BTreeMap<Slot, (u64, RuntimeError)>,
    actions: Vec<Action>,
}

impl Engine {
    pub(crate) fn new(broker: Arc<BrokerRoute>, budget: &Arc<Budget>) -> Self {
        Self {
            tenant: budget.tenant(&broker.namespace),
            broker,
            revision: 0,
            matcher: Matcher::default(),
            triggers: Slab::new(),
            slots: HashMap::new(),
            partitions: BTreeMap::new(),
            timers: BTreeSet::new(),
            touched: Vec::new(),
            filter_errors: BTreeMap::new(),
            actions: Vec::new(),
        }
    }

    pub(crate) fn broker(&self) -> &Arc<BrokerRoute> {
        &self.broker
    }

    pub(crate) fn route(&self, slot: Slot) -> Option<&Arc<TriggerRoute>> {
        self.triggers.get(slot).map(|trigger| &trigger.route)
    }

    pub(crate) fn on_outcome(
        &mut self,
        slot: Slot,
        partition: u32,
        offset: Offset,
        outcome: Outcome,
        now: Millis,
    ) {
        let Some(trigger) = self.triggers.get_mut(slot) else { return };
        trigger.in_flight -= 1;
        self.change_lane(slot, partition, |lane, room, route| {
            lane.conclude(offset, outcome, route.delivery.as_ref(), room, now);
        });
    }

    /// Decides what to do now, and moves it into `actions`.
    pub(crate) fn poll(&mut self, now: Millis, actions: &mut Vec<Action>) {
        while let Some(&(due, slot)) = self.timers.first()
            && due <= now
        {
            self.set_timer(slot, None);
            self.triggers[slot].shed();
            self.touch(slot);
        }
        while let Some(slot) = self.touched.pop() {
            self.advance(slot, now);
        }
        self.request_reads();
        while let Some((slot, (events, error))) = self.filter_errors.pop_first() {
            self.actions.push(Action::FilterFailed { slot, events, error });
        }
        actions.append(&mut self.actions);
    }

    /// When to poll next, if nothing else happens.
    pub(crate) fn deadline(&self) -> Option<Millis> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Starts what one Trigger has ready, queues its reads, and sets its timer.
    fn advance(&mut self, slot: Slot, now: Millis) {
        let Some(trigger) = self.triggers.get_mut(slot) else { return };
        trigger.touched = false;
        trigger.lanes.values_mut().for_each(|lane| lane.cursor.wake(now));
        let open = |partition| self.partitions.get(&partition).is_some_and(|p| !p.draining);
        while let Some(attempt) = trigger.start(slot, open) {
            self.actions.push(Action::Attempt(attempt));
        }
        let mut timer = Millis::MAX;
        for (&number, lane) in &trigger.lanes {
            timer = timer.min(lane.cursor.next_due().unwrap_or(Millis::MAX));
            let reads = lane.needs_reading() && trigger.route.delivery.is_some();
            if reads || lane.cursor.has_spare() {
                timer = timer.min(now + ROOM_RECHECK);
            }
            if reads
                && lane.next_read(trigger.room(number)).is_some()
                && let Some(partition) = self.partitions.get_mut(&number)
            {
                partition.readers.insert(slot);
            }
        }
        // An early timer is harmless, and leaving it saves work on every event.
        if timer < trigger.timer.unwrap_or(Millis::MAX) {
            self.set_timer(slot, Some(timer));
        }
    }

    /// Changes a lane of an owned partition, and notes all that may follow from it.
    fn change_lane(
        &mut self,
        slot: Slot,
        partition: u32,
        change: impl FnOnce(&mut Lane, Room, &TriggerRoute),
    ) {
        if let Some(owned) = self.partitions.get_mut(&partition)
            && let Some(trigger) = self.triggers.get_mut(slot).filter(|it| !it.route.deleted)
        {
            trigger.with_lane(partition, change);
            owned.lanes.insert(slot);
            owned.dirty = true;
            self.touch(slot);
        }
    }

    /// Those that are not kept only for their claims.
    fn live_triggers(&self) -> impl Iterator<Item = (Slot, &Trigger)> {
        self.triggers.iter().filter(|(_, trigger)| !trigger.route.deleted)
    }

    fn touch(&mut self, slot: Slot) {
        if let Some(trigger) = self.triggers.get_mut(slot)
            && !std::mem::replace(&mut trigger.touched, true)
        {
            self.touched.push(slot);
        }
    }

    fn set_timer(&mut self, slot: Slot, due: Option<Millis>) {
        let Some(trigger) = self.triggers.get_mut(slot) else { return };
        if let Some(old) = std::mem::replace(&mut trigger.timer, due) {
            self.timers.remove(&(old, slot));
        }
        self.timers.extend(due.map(|due| (due, slot)));
    }
}
