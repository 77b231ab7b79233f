//! One Trigger in one process: its lanes, and the gate that they share.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use switchyard_filter::Slot;
use switchyard_routing::TriggerRoute;

use super::Attempt;
use super::lane::Lane;
use crate::budget::{Account, Room};
use crate::clock::Millis;

/// Requests that one Trigger has in flight from one process.
const MAX_IN_FLIGHT: usize = 256;

pub(super) struct Trigger {
    pub(super) route: Arc<TriggerRoute>,
    pub(super) lanes: BTreeMap<u32, Lane>,
    pub(super) in_flight: usize,
    /// When the engine next has to look at it.
    pub(super) timer: Option<Millis>,
    /// Whether it is on the engine's list to look at now.
    pub(super) touched: bool,
    account: Account,
    last_served: u32,
}

impl Trigger {
    pub(super) fn new(route: Arc<TriggerRoute>, account: Account) -> Self {
        let lanes = BTreeMap::new();
        Self { route, lanes, in_flight: 0, timer: None, touched: false, account, last_served: 0 }
    }

    /// Changes a lane, made if need be, and keeps the account in step with it.
    pub(super) fn with_lane<T>(
        &mut self,
        partition: u32,
        change: impl FnOnce(&mut Lane, Room, &TriggerRoute) -> T,
    ) -> T {
        let room = self.room(partition);
        let lane = self.lanes.entry(partition).or_default();
        let before = lane.cursor.usage();
        let result = change(lane, room, &self.route);
        self.account.adjust(before, lane.cursor.usage());
        if lane.is_at_head() {
            self.lanes.remove(&partition);
        }
        result
    }

    /// A Trigger that cannot deliver has no room, so its backlog stays in the log.
    pub(super) fn room(&self, partition: u32) -> Room {
        if self.route.delivery.is_none() {
            return Room::default();
        }
        self.account.room(self.lanes.len() + usize::from(!self.lanes.contains_key(&partition)))
    }

    pub(super) fn shed(&mut self) {
        for partition in self.lanes.keys().copied().collect::<Vec<_>>() {
            self.with_lane(partition, |lane, room, _| lane.shed(room));
        }
    }

    /// Starts one more attempt if the gate allows, taking the `open` partitions in turn.
    pub(super) fn start(&mut self, slot: Slot, open: impl Fn(u32) -> bool) -> Option<Attempt> {
        if self.in_flight >= MAX_IN_FLIGHT || self.route.delivery.is_none() {
            return None;
        }
        let later = (Bound::Excluded(self.last_served), Bound::Unbounded);
        for turn in [later, (Bound::Unbounded, Bound::Included(self.last_served))] {
            for (&partition, lane) in self.lanes.range_mut(turn).filter(|(p, _)| open(**p)) {
                let Some(entry) = lane.cursor.start() else { continue };
                self.in_flight += 1;
                self.last_served = partition;
                let candidate = entry.parcel.as_ref()?.candidate.clone();
                return Some(Attempt {
                    slot,
                    candidate,
                    leg: entry.leg,
                    failure: entry.failure.clone(),
                });
            }
        }
        None
    }
}
