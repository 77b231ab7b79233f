//! When a topic's records may go to librdkafka. It does no I/O, and is told the time.
//!
//! An idempotent librdkafka sends nothing more to a partition that has five records unanswered,
//! and if more are due meanwhile, its thread spins until the answer comes. So records are handed
//! over in rounds, each of which becomes one request, and the rest wait here.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::client::config::BATCH_BYTES;

/// With this many records unanswered, a partition can start no request.
const MAX_UNANSWERED: usize = 5;
/// With this many bytes of a topic unanswered, about ten small events, records with a key wait for
/// the answer to the round before, and so share a request. Those with none always do.
const BUSY_BYTES: usize = 4096;
/// Records with no key pass a slow partition at the first release this long after their last round.
/// Any sooner, and a cluster that is slow from too many requests would be sent more of them.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Queues<T> {
    /// It never shrinks, since answers may be due from partitions that are gone.
    queues: Vec<PartitionQueue<T>>,
    partitions: usize,
    /// The topic's limit, to which Kafka holds a whole request.
    max_bytes: usize,
    /// How long a round takes records: librdkafka's linger, less a margin.
    round_time: Duration,
    unanswered_bytes: usize,
    keyless: VecDeque<(usize, T)>,
    keyless_bytes: usize,
    /// The partition that last took records with no key.
    turn: usize,
    /// When that round began. The partition's own time is renewed by records with a key.
    turn_began: Instant,
}

struct PartitionQueue<T> {
    /// Records that must go to this partition, and their sizes.
    waiting: VecDeque<(usize, T)>,
    unanswered: usize,
    unanswered_bytes: usize,
    round_began: Instant,
    round_bytes: usize,
}

/// What became of a record that was offered to librdkafka.
pub(super) enum Offer<T> {
    /// An answer will come.
    Taken,
    Failed,
    Later(T),
}

impl<T> Queues<T> {
    pub(super) fn new(round_time: Duration) -> Self {
        Self {
            queues: Vec::new(),
            partitions: 0,
            max_bytes: 0,
            round_time,
            unanswered_bytes: 0,
            keyless: VecDeque::new(),
            keyless_bytes: 0,
            turn: 0,
            turn_began: Instant::now(),
        }
    }

    pub(super) fn reshape(&mut self, partitions: u32, max_bytes: usize) {
        let partitions = partitions.max(1) as usize;
        if partitions != self.partitions {
            self.queues.resize_with(partitions.max(self.queues.len()), PartitionQueue::new);
            (self.partitions, self.turn) = (partitions, fastrand::usize(..partitions));
        }
        self.max_bytes = max_bytes;
    }

    pub(super) fn partitions(&self) -> u32 {
        self.partitions as u32
    }

    /// Where records with no key go if they must keep their place among records with one.
    pub(super) fn next_in_turn(&mut self) -> u32 {
        self.turn = (self.turn + 1) % self.partitions;
        self.turn as u32
    }

    pub(super) fn push(&mut self, partition: Option<u32>, size: usize, record: T) {
        match partition {
            Some(partition) => self.queues[partition as usize].waiting.push_back((size, record)),
            None => {
                self.keyless_bytes += size;
                self.keyless.push_back((size, record));
            }
        }
    }

    pub(super) fn answered(&mut self, partition: u32, size: usize) {
        let queue = &mut self.queues[partition as usize];
        self.unanswered_bytes -= size;
        queue.unanswered -= 1;
        queue.unanswered_bytes -= size;
        if queue.unanswered == 0 {
            queue.round_bytes = 0;
        }
    }

    /// Offers, in order, what may go now: of the partition's records, or of those with no key.
    pub(super) fn release(
        &mut self,
        queue: Option<u32>,
        clock: impl Fn() -> Instant,
        mut offer: impl FnMut(u32, T, Instant) -> Offer<T>,
    ) {
        while let Some((size, record)) = self.queue(queue).pop_front() {
            let now = clock();
            let partition = match queue {
                Some(it) => Some(it as usize).filter(|&it| self.admits(it, size, now)),
                None => self.choose(size, now),
            };
            let Some(partition) = partition else {
                return self.queue(queue).push_front((size, record));
            };
            match offer(partition as u32, record, now) {
                Offer::Taken => self.count(partition, size, now),
                Offer::Failed => {}
                Offer::Later(record) => return self.queue(queue).push_front((size, record)),
            }
            if queue.is_none() {
                (self.turn, self.keyless_bytes) = (partition, self.keyless_bytes - size);
                self.turn_began = self.queues[partition].round_began;
            }
        }
        self.queue(queue).shrink_to(256);
    }

    /// Takes overdue records off the front of each queue, and names the queues that hold more.
    pub(super) fn expire(&mut self, is_overdue: impl Fn(&T) -> bool) -> (Vec<T>, Vec<Option<u32>>) {
        let (mut overdue, mut waiting) = (Vec::new(), Vec::new());
        for queue in (0..self.queues.len() as u32).map(Some).chain([None]) {
            while let Some((size, record)) = self.queue(queue).pop_front_if(|it| is_overdue(&it.1))
            {
                self.keyless_bytes -= if queue.is_none() { size } else { 0 };
                overdue.push(record);
            }
            if !self.queue(queue).is_empty() {
                waiting.push(queue);
            }
        }
        (overdue, waiting)
    }

    fn queue(&mut self, partition: Option<u32>) -> &mut VecDeque<(usize, T)> {
        match partition {
            Some(partition) => &mut self.queues[partition as usize].waiting,
            None => &mut self.keyless,
        }
    }

    /// The round that is forming, or else the next partition in turn, an idle one if possible.
    fn choose(&self, size: usize, now: Instant) -> Option<usize> {
        if self.joins_round(self.turn, size, now) && self.admits(self.turn, size, now) {
            return Some(self.turn);
        }
        let last = &self.queues[self.turn];
        let is_answer_near = last.unanswered > 0 && now < self.turn_began + PATIENCE;
        if is_answer_near && self.keyless_bytes < BATCH_BYTES {
            return None;
        }
        let mut turns = (1..=self.partitions).map(|step| (self.turn + step) % self.partitions);
        let idle = turns.clone().find(|&it| self.queues[it].unanswered == 0);
        idle.or_else(|| turns.find(|&it| self.admits(it, size, now)))
    }

    fn joins_round(&self, partition: usize, size: usize, now: Instant) -> bool {
        let queue = &self.queues[partition];
        queue.round_bytes > 0
            && queue.round_bytes + size <= BATCH_BYTES
            && now < queue.round_began + self.round_time
    }

    fn admits(&self, partition: usize, size: usize, now: Instant) -> bool {
        let queue = &self.queues[partition];
        // Under a low limit, records that fit alone must never fail together.
        let fits = self.max_bytes >= 2 * BATCH_BYTES
            || queue.unanswered == 0
            || queue.unanswered_bytes + size <= self.max_bytes;
        let is_worth_waiting = queue.unanswered > 0
            && self.unanswered_bytes >= BUSY_BYTES
            && size < BATCH_BYTES / MAX_UNANSWERED;
        let may_begin = queue.unanswered < MAX_UNANSWERED && !is_worth_waiting;
        fits && (may_begin || self.joins_round(partition, size, now))
    }

    fn count(&mut self, partition: usize, size: usize, now: Instant) {
        let joins = self.joins_round(partition, size, now);
        let queue = &mut self.queues[partition];
        if !joins {
            (queue.round_began, queue.round_bytes) = (now, 0);
        }
        queue.round_bytes += size;
        self.unanswered_bytes += size;
        queue.unanswered += 1;
        queue.unanswered_bytes += size;
    }
}

impl<T> PartitionQueue<T> {
    fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            unanswered: 0,
            unanswered_bytes: 0,
            round_began: Instant::now(),
            round_bytes: 0,
        }
    }
}

#[cfg(test)]
mod tests;
