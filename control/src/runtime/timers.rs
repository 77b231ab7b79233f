//! At most one timer for each object.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;

use crate::key::Key;

#[derive(Default)]
pub(crate) struct Timers {
    by_key: HashMap<Key, Instant>,
    by_time: BTreeSet<(Instant, Key)>,
}

impl Timers {
    /// Replaces the object's timer. `None` cancels it.
    pub(crate) fn set(&mut self, key: &Key, at: Option<Instant>) {
        if let Some(former) = self.by_key.remove(key) {
            self.by_time.remove(&(former, key.clone()));
        }
        if let Some(at) = at {
            self.by_key.insert(key.clone(), at);
            self.by_time.insert((at, key.clone()));
        }
    }

    pub(crate) fn has(&self, key: &Key) -> bool {
        self.by_key.contains_key(key)
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub(crate) fn pop_due(&mut self) -> Option<Key> {
        let (_, key) = self.by_time.first().filter(|(at, _)| *at <= Instant::now())?.clone();
        self.set(&key, None);
        Some(key)
    }
}
