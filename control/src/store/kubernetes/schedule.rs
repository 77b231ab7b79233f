//! The objects that may need a write, each listed once, in the order in which they are due.

use std::collections::{BTreeSet, HashSet};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::key::Key;

#[derive(Default)]
pub(super) struct Schedule {
    waiting: Mutex<Waiting>,
    added: Notify,
}

#[derive(Default)]
struct Waiting {
    by_time: BTreeSet<(Instant, Key)>,
    keys: HashSet<Key>,
}

impl Schedule {
    /// An object that is already waiting keeps its place.
    pub(super) fn add(&self, key: &Key, not_before: Option<Instant>) {
        let mut waiting = self.waiting.lock();
        if waiting.keys.insert(key.clone()) {
            let now = Instant::now();
            waiting.by_time.insert((not_before.map_or(now, |at| at.max(now)), key.clone()));
            self.added.notify_one();
        }
    }

    /// Cancelling it loses nothing.
    pub(super) async fn next(&self) -> Key {
        loop {
            match self.take_due() {
                Ok(key) => return key,
                Err(Some(due)) => drop(timeout_at(due, self.added.notified()).await),
                Err(None) => self.added.notified().await,
            }
        }
    }

    /// The first object if it is due, or else when it will be.
    fn take_due(&self) -> Result<Key, Option<Instant>> {
        let mut waiting = self.waiting.lock();
        let first = waiting.by_time.first().cloned().ok_or(None)?;
        if first.0 > Instant::now() {
            return Err(Some(first.0));
        }
        waiting.by_time.remove(&first);
        waiting.keys.remove(&first.1);
        Ok(first.1)
    }
}
