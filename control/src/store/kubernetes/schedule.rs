//! The objects that may need a write, each listed once, in the order in which they are due.

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::key::Key;
use crate::runtime::Timers;

#[derive(Default)]
pub(super) struct Schedule {
    waiting: Mutex<Timers>,
    added: Notify,
}

impl Schedule {
    /// An object that is already waiting keeps its place.
    pub(super) fn add(&self, key: &Key, not_before: Option<Instant>) {
        let mut waiting = self.waiting.lock();
        if !waiting.has(key) {
            let now = Instant::now();
            waiting.set(key, Some(not_before.map_or(now, |at| at.max(now))));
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
        waiting.pop_due().ok_or_else(|| waiting.next())
    }
}
