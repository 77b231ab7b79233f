//! One Trigger in one process: its lanes, and what they share.

mod starting;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use switchyard_delivery::budget::{Account, Room};
use switchyard_delivery::clock::Millis;
use switchyard_delivery::{Leg, Outcome};
use switchyard_model::progress::Hindrance;
use switchyard_model::{Delivery, Offset, Order, TriggerRoute};

use super::Ticket;
use super::failures::Failures;
use super::gate::{Ended, Gate};
use super::lane::{Lane, LaneId, REPLAY, partition_of};
use super::limits::{Demand, Limits, Share};
use super::prefetch::PrefetchLimit;

pub(super) struct Trigger {
    pub(super) route: Arc<TriggerRoute>,
    pub(super) lanes: BTreeMap<LaneId, Lane>,
    /// When the engine next has to look at it.
    pub(super) timer: Option<Millis>,
    /// Whether it is on the engine's list to look at now.
    pub(super) touched: bool,
    limits: Limits,
    account: Account,
    /// By leg.
    gates: [Gate; 3],
    failures: Failures,
    prefetch: PrefetchLimit,
    /// When the batch that is filling goes as it is.
    batch_due: Option<Millis>,
    /// Until when a few events for a KafkaSink wait for more.
    gathers_until: Millis,
    last_served: LaneId,
    retries_go_first: bool,
}

/// How a Trigger delivers, unless it is holding its events.
pub(super) fn active(route: &TriggerRoute) -> Option<&Delivery> {
    route.delivery.as_ref().filter(|delivery| !delivery.paused)
}

impl Trigger {
    pub(super) fn new(route: Arc<TriggerRoute>, account: Account) -> Self {
        Self {
            route,
            lanes: BTreeMap::new(),
            timer: None,
            touched: false,
            limits: Limits::default(),
            account,
            gates: Default::default(),
            failures: Failures::default(),
            prefetch: PrefetchLimit::default(),
            batch_due: None,
            gathers_until: 0,
            last_served: 0,
            retries_go_first: false,
        }
    }

    /// Changes a lane, made if need be, and keeps the account in step with it.
    pub(super) fn with_lane<T>(
        &mut self,
        id: LaneId,
        change: impl FnOnce(&mut Lane, Room, &TriggerRoute) -> T,
    ) -> T {
        let room = self.room(id);
        let lane = self.lanes.entry(id).or_default();
        let before = lane.cursor.usage();
        let result = change(lane, room, &self.route);
        self.account.adjust(before, lane.cursor.usage());
        if lane.is_at_head() {
            self.lanes.remove(&id);
            if self.lanes.is_empty() {
                // An emptied map keeps its node, which is large, for each of thousands of Triggers.
                self.lanes = BTreeMap::new();
            }
        }
        result
    }

    /// A Trigger that holds its events has no room, so its backlog stays in the log.
    pub(super) fn room(&self, id: LaneId) -> Room {
        let delivery = active(&self.route).filter(|_| !self.waits_for_replay(id));
        let Some(delivery) = delivery else { return Room::default() };
        let lanes = self.lanes.len() + usize::from(!self.lanes.contains_key(&id));
        let batch_size = delivery.batching.map_or(1, |batching| batching.size as usize);
        Room { untried: self.prefetch.per_lane(lanes, batch_size), ..self.account.room(lanes) }
    }

    pub(super) fn is_working(&self, id: LaneId) -> bool {
        active(&self.route).is_some() && !self.waits_for_replay(id)
    }

    /// An ordered Trigger gets its replay first, so that what it gets last is what is newest.
    fn waits_for_replay(&self, id: LaneId) -> bool {
        self.route.delivery.as_ref().is_some_and(|delivery| delivery.order != Order::None)
            && id & REPLAY == 0
            && self.lanes.contains_key(&(id | REPLAY))
    }

    /// The lanes that must start nothing, for the sake of order.
    pub(super) fn waiting_lanes(&self) -> Vec<LaneId> {
        let mut waiting = Vec::new();
        for (&replay, _) in self.lanes.range(REPLAY..) {
            let live = partition_of(replay);
            if let Some(lane) = self.lanes.get(&live).filter(|_| self.waits_for_replay(live)) {
                waiting.push(live);
                waiting.extend(lane.cursor.has_in_flight().then_some(replay));
            }
        }
        waiting
    }

    /// Where its next read of a partition starts. A replay and the backlog take turns.
    pub(super) fn take_read(&mut self, partition: u32) -> Option<Offset> {
        let mut ids = [partition, partition | REPLAY];
        if self.lanes.get(&ids[1]).is_some_and(|replay| !replay.had_last_read) {
            ids.reverse();
        }
        let (id, offset) = ids.into_iter().find_map(|id| {
            let room = self.room(id);
            let lane = self.lanes.get_mut(&id)?;
            lane.took_read_turn();
            Some((id, lane.next_read(room)?))
        })?;
        if let Some(replay) = self.lanes.get_mut(&(partition | REPLAY)) {
            replay.had_last_read = id != partition;
        }
        Some(offset)
    }

    /// Whether its backlog on a partition starts within `offsets`, and it has room for some.
    pub(super) fn would_take(&self, partition: u32, offsets: &Range<Offset>) -> bool {
        self.lanes.get(&partition).is_some_and(|lane| {
            lane.unread.behind().is_some_and(|from| offsets.contains(&from))
                && lane.takes_more(self.room(partition))
        })
    }

    /// Whether it has started all the events that it holds.
    pub(super) fn is_hungry(&self) -> bool {
        self.lanes.values().all(|lane| lane.cursor.untried() == 0)
    }

    pub(super) fn review_prefetch(&mut self, now: Millis) {
        if self.is_hungry() || active(&self.route).is_none() {
            self.prefetch = PrefetchLimit::default();
        } else {
            self.prefetch.review(now);
        }
    }

    pub(super) fn shed(&mut self) {
        for id in self.lanes.keys().copied().collect::<Vec<_>>() {
            let is_working = self.is_working(id);
            self.with_lane(id, |lane, room, _| match is_working {
                true => lane.shed(room),
                false => lane.cursor.shed(0, 0),
            });
        }
    }

    /// Learns from an attempt that has ended.
    pub(super) fn end(&mut self, ticket: &Ticket, outcome: &Outcome, now: Millis) {
        let ended = Ended {
            started: ticket.started,
            is_retry: ticket.is_retry,
            ceiling: self.ceiling(ticket.leg),
        };
        self.gates[ticket.leg as usize].leave(outcome, &ended, now);
        self.account.end_request();
        let change = match outcome {
            Outcome::Failed { .. } | Outcome::Hindered(_) => 1.0,
            Outcome::Settled | Outcome::Replied if ticket.leg == Leg::Subscriber => -1.0,
            _ => return,
        };
        self.failures.count(change, &self.account, now);
    }

    /// What was learnt of the old destinations says nothing of the new.
    pub(super) fn forget_destinations(&mut self) {
        self.gates.iter_mut().for_each(Gate::forget);
        self.failures = Failures::default();
    }

    /// Updates whether the Trigger draws on the allowance of failures, and returns it.
    pub(super) fn is_failing(&mut self, now: Millis) -> bool {
        self.failures.review(&mut self.account, now)
    }

    pub(super) fn hindrance(&self, id: LaneId) -> Option<Hindrance> {
        let lane = self.lanes.get(&id).filter(|_| self.is_working(id))?;
        if self.gates.iter().any(Gate::is_unreachable) {
            Some(Hindrance::Unreachable)
        } else if self.failures.is_paced() {
            Some(Hindrance::Failing)
        } else {
            lane.is_full(self.room(id)).then_some(Hindrance::Full)
        }
    }

    /// True once, when a limited Trigger that holds no lease has something to send.
    pub(super) fn asks_for_lease(&mut self) -> bool {
        active(&self.route).is_some_and(|delivery| self.limits.lacks_lease(delivery))
            && self.ready(Leg::Subscriber, &|_| true) > 0
            && self.limits.await_lease()
    }

    pub(super) fn demand(&mut self, now: Millis) -> Demand {
        let Some(delivery) = &self.route.delivery else { return Demand::default() };
        let ready = if delivery.paused { 0 } else { self.ready(Leg::Subscriber, &|_| true) };
        self.limits.demand(delivery, self.gates[Leg::Subscriber as usize].in_flight, ready, now)
    }

    pub(super) fn set_share(&mut self, share: Option<Share>, now: Millis) {
        self.limits.set_share(share, self.route.delivery.as_ref(), now);
    }

    fn ceiling(&self, leg: Leg) -> Option<u32> {
        self.route.delivery.as_ref().filter(|_| leg == Leg::Subscriber)?.max_in_flight
    }
}
