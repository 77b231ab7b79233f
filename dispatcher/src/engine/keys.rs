//! Order within a lane: which entries wait for which, and where a blocked key resumes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use switchyard_delivery::budget::{HeldEvent, Key};
use switchyard_model::{Offset, Order};

/// The one key of a lane that is ordered as a whole.
pub(super) const WHOLE_PARTITION: Key = 1 << 32;

pub(super) fn key_of(held: &HeldEvent, order: Order) -> Option<Key> {
    match order {
        Order::None => None,
        Order::Partition => Some(WHOLE_PARTITION),
        Order::Key => held.key,
    }
}

#[derive(Default)]
pub(super) struct Keys {
    /// The entries of each key, rising. Only the first may be tried.
    queues: BTreeMap<Key, VecDeque<Offset>>,
    queued: usize,
    /// Keys whose events are left in the log from this offset on, however many they are.
    deferred: BTreeMap<Key, Offset>,
    /// The deferred keys that have no entries left, and so can be read again.
    released: BTreeSet<(Offset, Key)>,
}

impl Keys {
    pub(super) fn followers(&self) -> usize {
        self.queued - self.queues.len()
    }

    pub(super) fn count(&self, key: Key) -> usize {
        self.queues.get(&key).map_or(0, VecDeque::len)
    }

    pub(super) fn first(&self, key: Key) -> Option<Offset> {
        self.queues.get(&key)?.front().copied()
    }

    pub(super) fn last(&self, key: Key) -> Option<Offset> {
        self.queues.get(&key)?.back().copied()
    }

    pub(super) fn before(&self, key: Key, offset: Offset) -> Option<Offset> {
        let queue = self.queues.get(&key)?;
        queue.get(queue.partition_point(|&queued| queued < offset).checked_sub(1)?).copied()
    }

    pub(super) fn after(&self, key: Key, offset: Offset) -> impl Iterator<Item = Offset> {
        let queue = self.queues.get(&key).into_iter();
        queue
            .flat_map(move |it| it.range(it.partition_point(|&queued| queued <= offset)..))
            .copied()
    }

    /// Refuses an offset that is too late for its place, as one found after a filter edit is.
    pub(super) fn push(&mut self, key: Key, offset: Offset) -> bool {
        let in_order = self.last(key).is_none_or(|last| last < offset);
        if in_order {
            self.queues.entry(key).or_default().push_back(offset);
            self.queued += 1;
            if let Some(&from) = self.deferred.get(&key) {
                self.released.remove(&(from, key));
            }
        }
        in_order
    }

    /// Returns the entry that has become the key's first, if one has.
    pub(super) fn remove(&mut self, key: Key, offset: Offset) -> Option<Offset> {
        let queue = self.queues.get_mut(&key)?;
        let place = queue.binary_search(&offset).ok()?;
        queue.remove(place);
        self.queued -= 1;
        let first = queue.front().copied();
        if first.is_none() {
            self.queues.remove(&key);
            self.released.extend(self.deferred.get(&key).map(|&from| (from, key)));
        }
        first.filter(|_| place == 0)
    }

    pub(super) fn deferred_count(&self) -> usize {
        self.deferred.len()
    }

    pub(super) fn deferred(&self) -> impl Iterator<Item = (Key, Offset)> {
        self.deferred.iter().map(|(&key, &from)| (key, from))
    }

    pub(super) fn is_deferred(&self, key: Key, offset: Offset) -> bool {
        self.deferred.get(&key).is_some_and(|&from| from <= offset)
    }

    /// Leaves the key's events in the log from `from` on, in place of any earlier deferral.
    pub(super) fn defer(&mut self, key: Key, from: Offset) {
        self.resume(key);
        self.deferred.insert(key, from);
        if !self.queues.contains_key(&key) {
            self.released.insert((from, key));
        }
    }

    pub(super) fn resume(&mut self, key: Key) {
        if let Some(from) = self.deferred.remove(&key) {
            self.released.remove(&(from, key));
        }
    }

    /// The released keys that resume within `offsets`, earliest first.
    pub(super) fn released(&self, offsets: Range<Offset>) -> impl Iterator<Item = (Offset, Key)> {
        self.released.range((offsets.start, 0)..(offsets.end, 0)).copied()
    }
}
