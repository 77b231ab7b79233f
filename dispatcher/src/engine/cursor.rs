//! The events that a lane has taken and not yet settled, each with its attempts and due time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use switchyard_storage::Offset;

use super::Leg;
use crate::budget::{Parcel, Usage};
use crate::checkpoint::SavedEntry;
use crate::clock::Millis;
use crate::failure::Failure;

/// What an entry and its places in the queues take, in bytes.
const ENTRY_COST: usize = 128;

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) leg: Leg,
    /// Made on this leg.
    pub(super) attempts: u32,
    /// 0 once it is due.
    pub(super) due: Millis,
    pub(super) failure: Option<Arc<Failure>>,
    /// `None` while parked: the event is read again when it is due.
    pub(super) parcel: Option<Arc<Parcel>>,
}

impl Entry {
    pub(super) fn new(parcel: Arc<Parcel>) -> Self {
        Self { leg: Leg::Subscriber, attempts: 0, due: 0, failure: None, parcel: Some(parcel) }
    }

    fn usage(&self) -> Usage {
        let failure = self.failure.as_deref().map_or(0, Failure::size);
        match &self.parcel {
            Some(parcel) => Usage { loaded: parcel.cost() + failure, parked: 0 },
            None => Usage { loaded: 0, parked: ENTRY_COST + failure },
        }
    }
}

/// Each entry is in one of the three queues, or else in flight.
#[derive(Default)]
pub(super) struct Cursor {
    entries: BTreeMap<Offset, Entry>,
    /// Due and loaded, in the order they became so: retries and first attempts take turns.
    ready: VecDeque<Offset>,
    /// Due and parked.
    unloaded: BTreeSet<Offset>,
    waiting: BTreeSet<(Millis, Offset)>,
    usage: Usage,
}

impl Cursor {
    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether [`Cursor::shed`] could free anything.
    pub(super) fn has_spare(&self) -> bool {
        self.ready.len() > 1
    }

    pub(super) fn contains(&self, offset: Offset) -> bool {
        self.entries.contains_key(&offset)
    }

    pub(super) fn next_due(&self) -> Option<Millis> {
        self.waiting.first().map(|&(due, _)| due)
    }

    pub(super) fn first_unloaded(&self) -> Option<Offset> {
        self.unloaded.first().copied()
    }

    /// The parked entries within `offsets`, with their due times.
    pub(super) fn parked(&self, offsets: Range<Offset>) -> Vec<(Offset, Millis)> {
        let parked = self.entries.range(offsets).filter(|(_, entry)| entry.parcel.is_none());
        parked.map(|(&offset, entry)| (offset, entry.due)).collect()
    }

    pub(super) fn insert(&mut self, offset: Offset, entry: Entry) {
        if entry.due > 0 {
            self.waiting.insert((entry.due, offset));
        } else if entry.parcel.is_some() {
            self.ready.push_back(offset);
        } else {
            self.unloaded.insert(offset);
        }
        let usage = entry.usage();
        self.usage.loaded += usage.loaded;
        self.usage.parked += usage.parked;
        self.entries.insert(offset, entry);
    }

    /// Takes out an entry that is not in the ready queue.
    pub(super) fn remove(&mut self, offset: Offset) -> Option<Entry> {
        let entry = self.entries.remove(&offset)?;
        self.waiting.remove(&(entry.due, offset));
        self.unloaded.remove(&offset);
        let usage = entry.usage();
        self.usage.loaded -= usage.loaded;
        self.usage.parked -= usage.parked;
        Some(entry)
    }

    /// Takes out such an entry, changes it and queues it anew.
    pub(super) fn requeue(&mut self, offset: Offset, change: impl FnOnce(&mut Entry)) {
        if let Some(mut entry) = self.remove(offset) {
            change(&mut entry);
            self.insert(offset, entry);
        }
    }

    pub(super) fn wake(&mut self, now: Millis) {
        while let Some(&(due, offset)) = self.waiting.first()
            && due <= now
        {
            self.requeue(offset, |entry| entry.due = 0);
        }
    }

    /// Brings each waiting entry forward to the time that `due` gives it, if that is sooner.
    pub(super) fn hasten(&mut self, due: impl Fn(&Entry) -> Millis) {
        for (_, offset) in self.waiting.clone() {
            self.requeue(offset, |entry| entry.due = entry.due.min(due(entry)));
        }
    }

    /// Puts the next ready entry in flight.
    pub(super) fn start(&mut self) -> Option<&Entry> {
        self.entries.get(&self.ready.pop_front()?)
    }

    /// Parks ready events, last first, until at most `loaded` bytes are held or only one is ready.
    pub(super) fn shed(&mut self, loaded: usize) {
        while self.usage.loaded > loaded
            && self.has_spare()
            && let Some(offset) = self.ready.pop_back()
        {
            self.requeue(offset, |entry| entry.parcel = None);
        }
    }

    pub(super) fn save(&self) -> Vec<SavedEntry> {
        let (mut last_offset, mut last_failure) = (0, None);
        let saved = self.entries.iter().map(|(&offset, entry)| {
            let failure = entry.failure.as_ref().filter(|&failure| Some(failure) != last_failure);
            last_failure = failure.or(last_failure);
            SavedEntry {
                step: offset - std::mem::replace(&mut last_offset, offset),
                leg: entry.leg,
                attempts: entry.attempts,
                due: entry.due,
                failure: failure.cloned(),
            }
        });
        saved.collect()
    }

    pub(super) fn restore(saved: Vec<SavedEntry>) -> Self {
        let mut cursor = Self::default();
        let (mut offset, mut last_failure) = (0_u64, None);
        for SavedEntry { step, leg, attempts, due, failure } in saved {
            offset = offset.saturating_add(step);
            last_failure = failure.or(last_failure);
            let failure = last_failure.clone().filter(|_| leg != Leg::Subscriber);
            if !cursor.contains(offset) {
                cursor.insert(offset, Entry { leg, attempts, due, failure, parcel: None });
            }
        }
        cursor
    }
}
