//! Choosing a Trigger's next request, if its limits allow one.

use std::ops::Bound;
use std::sync::Arc;

use switchyard_delivery::budget::HeldEvent;
use switchyard_delivery::clock::{Millis, millis};
use switchyard_delivery::{Attempt, Leg};
use switchyard_filter::Slot;
use switchyard_model::{Batching, Delivery};

use super::{Trigger, active};
use crate::engine::cursor::Queue;
use crate::engine::gate::NotBefore;
use crate::engine::lane::LaneId;
use crate::engine::{ROOM_RECHECK, Ticket};

/// A batch takes no further event once it has this many bytes.
const MAX_BATCH_BYTES: usize = 4 * 1024 * 1024;

/// A request to Kafka serves one partition and costs far more than a record, so a stream would cost
/// more for each topic that it is split over. Events for a KafkaSink therefore start together:
/// once this many are ready, or this long after the last ones did.
const GATHERED_EVENTS: usize = 32;
const GATHERING: Millis = 100;

/// Says whether attempts may start in a lane.
type Open<'a> = &'a dyn Fn(LaneId) -> bool;

impl Trigger {
    pub(in crate::engine) fn start(
        &mut self,
        slot: Slot,
        open: Open<'_>,
        now: Millis,
    ) -> Result<(Ticket, Attempt), NotBefore> {
        let mut not_before = None;
        // Dead letters go first, since each frees room for good.
        for leg in [Leg::DeadLetterStore, Leg::DeadLetterSink, Leg::Subscriber] {
            if self.ready(leg, open) == 0 {
                continue;
            }
            let route = self.route.clone();
            let delivery = active(&route).ok_or(None)?;
            match self.check(leg, delivery, open, now) {
                Ok(()) => return self.take(slot, leg, delivery, open, now).ok_or(None),
                Err(at) => not_before = not_before.into_iter().chain(at).min(),
            }
        }
        Err(not_before)
    }

    pub(super) fn ready(&self, leg: Leg, open: Open<'_>) -> usize {
        let lanes = self.lanes.iter().filter(|(id, _)| open(**id));
        let queued = lanes.map(|(_, lane)| match leg {
            Leg::Subscriber => lane.cursor.ready(Queue::Fresh) + lane.cursor.ready(Queue::Retry),
            Leg::DeadLetterSink => lane.cursor.ready(Queue::Sink),
            Leg::DeadLetterStore => lane.cursor.ready(Queue::Store),
        });
        queued.sum()
    }

    fn check(
        &mut self,
        leg: Leg,
        delivery: &Delivery,
        open: Open<'_>,
        now: Millis,
    ) -> Result<(), NotBefore> {
        if leg == Leg::Subscriber {
            if let Some(batching) = delivery.batching {
                self.check_batch(batching, open, now)?;
            } else if now < self.gathers_until && !self.has_gathered(open) {
                return Err(Some(self.gathers_until));
            }
            self.limits.check(delivery, self.gates[leg as usize].in_flight, now)?;
        }
        let ceiling = self.ceiling(leg);
        self.gates[leg as usize].check(ceiling, now)?;
        // Only the subscriber is spared. A dead letter follows from a failure already counted.
        if leg == Leg::Subscriber
            && let Some(at) = self.failures.not_before(&self.account, now)
        {
            return Err(Some(at.min(now + ROOM_RECHECK)));
        }
        if self.account.has_room_for_request() { Ok(()) } else { Err(Some(now + ROOM_RECHECK)) }
    }

    /// A backlog never waits, or gathering would limit the rate.
    fn has_gathered(&self, open: Open<'_>) -> bool {
        self.ready(Leg::Subscriber, open) >= GATHERED_EVENTS
            || self.lanes.values().any(|lane| {
                lane.cursor.keys.followers() > 0
                    || lane.is_overflowing()
                    || lane.unread.behind().is_some()
            })
    }

    fn check_batch(
        &mut self,
        batching: Batching,
        open: Open<'_>,
        now: Millis,
    ) -> Result<(), NotBefore> {
        let due = *self.batch_due.get_or_insert(now.saturating_add(millis(batching.wait)));
        let followers: usize = self.lanes.values().map(|lane| lane.cursor.keys.followers()).sum();
        let full = self.ready(Leg::Subscriber, open) + followers >= batching.size as usize
            || self.lanes.values().any(|lane| lane.is_overflowing());
        if full || now >= due { Ok(()) } else { Err(Some(due)) }
    }

    fn take(
        &mut self,
        slot: Slot,
        leg: Leg,
        delivery: &Delivery,
        open: Open<'_>,
        now: Millis,
    ) -> Option<(Ticket, Attempt)> {
        let queues: &[Queue] = match leg {
            Leg::Subscriber if self.retries_go_first => &[Queue::Retry, Queue::Fresh],
            Leg::Subscriber => &[Queue::Fresh, Queue::Retry],
            Leg::DeadLetterSink => &[Queue::Sink],
            Leg::DeadLetterStore => &[Queue::Store],
        };
        let size =
            delivery.batching.filter(|_| leg == Leg::Subscriber).map_or(1, |it| it.size as usize);
        let mut ticket = Ticket { slot, leg, started: now, is_retry: false, positions: Vec::new() };
        let mut attempt = Attempt { leg, events: Vec::new(), failure: None, sharers: 1, number: 1 };
        let mut bytes = 0;
        while attempt.events.len() < size
            && bytes < MAX_BATCH_BYTES
            && let Some(held) = self.take_follower(attempt.events.last(), now).or_else(|| {
                queues
                    .iter()
                    .find_map(|&queue| self.take_from(queue, open, &mut ticket, &mut attempt))
            })
        {
            bytes += held.cost();
            ticket.positions.push((self.last_served, held.candidate.offset));
            attempt.events.push(held);
        }
        attempt.events.first()?;
        self.gates[leg as usize].enter(now);
        self.account.start_request();
        if leg == Leg::Subscriber {
            self.prefetch.count_started(attempt.events.len());
            self.retries_go_first = !self.retries_go_first;
            self.limits.count_request(delivery, now);
            self.batch_due = self.batch_due.filter(|_| self.ready(leg, open) > 0);
            let gathers = delivery.subscriber.sink.is_some() && self.ready(leg, open) == 0;
            self.gathers_until = if gathers { now.saturating_add(GATHERING) } else { 0 };
        }
        Some((ticket, attempt))
    }

    fn take_follower(
        &mut self,
        last: Option<&Arc<HeldEvent>>,
        now: Millis,
    ) -> Option<Arc<HeldEvent>> {
        let last = &last?.candidate;
        self.lanes.get_mut(&self.last_served)?.cursor.start_follower(last.offset, now)?.held.clone()
    }

    /// Takes the lanes in turn.
    fn take_from(
        &mut self,
        queue: Queue,
        open: Open<'_>,
        ticket: &mut Ticket,
        attempt: &mut Attempt,
    ) -> Option<Arc<HeldEvent>> {
        let later = (Bound::Excluded(self.last_served), Bound::Unbounded);
        for turn in [later, (Bound::Unbounded, Bound::Included(self.last_served))] {
            for (&id, lane) in self.lanes.range_mut(turn).filter(|(id, _)| open(**id)) {
                let Some(entry) = lane.cursor.start(queue) else { continue };
                self.last_served = id;
                ticket.is_retry |= entry.stage.attempts > 0;
                attempt.number = attempt.number.max(entry.stage.attempts.saturating_add(1));
                attempt.failure = entry.stage.failure.clone();
                return entry.held.clone();
            }
        }
        None
    }
}
