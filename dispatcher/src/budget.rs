//! One memory budget for the process, shared evenly among the namespaces that use it, and within
//! each among its Triggers.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use dashmap::DashMap;

/// No Trigger takes more than this part of a pool, so that a newcomer always finds room.
const LARGEST_SHARE: usize = 16;

/// Bytes of the two things that lanes hold. They are counted apart so that cursor entries, which
/// may wait for days, never take the room needed to load their own events again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// Events in memory.
    pub(crate) loaded: usize,
    /// Cursor entries whose events are not.
    pub(crate) parked: usize,
}

/// What one lane may hold at this moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub(crate) limit: Usage,
    /// Whether a lane that holds no event may load one larger than its share.
    pub(crate) overdraft: bool,
}

struct Pool {
    limit: usize,
    used: AtomicUsize,
}

impl Pool {
    fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0) }
    }

    fn free(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }

    fn adjust(&self, before: usize, after: usize) {
        if before != after {
            self.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

pub(crate) struct Budget {
    loaded: Pool,
    parked: Pool,
    busy_namespaces: AtomicUsize,
    namespaces: DashMap<String, Weak<BusyTriggers>>,
}

type BusyTriggers = AtomicUsize;

impl Budget {
    pub(crate) fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            loaded: Pool::new(bytes - bytes / 4),
            parked: Pool::new(bytes / 4),
            busy_namespaces: AtomicUsize::new(0),
            namespaces: DashMap::new(),
        })
    }

    pub(crate) fn open_account(self: &Arc<Self>, namespace: &str) -> Account {
        let known = self.namespaces.get(namespace).and_then(|known| known.upgrade());
        let neighbours = known.unwrap_or_else(|| {
            self.namespaces.retain(|_, namespace| namespace.strong_count() > 0);
            let mut entry = self.namespaces.entry(namespace.to_owned()).or_default();
            let neighbours = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&neighbours);
            neighbours
        });
        Account { budget: self.clone(), neighbours, held: Usage::default() }
    }
}

/// One Trigger's use of the budget. Dropping it gives everything back.
pub(crate) struct Account {
    budget: Arc<Budget>,
    neighbours: Arc<BusyTriggers>,
    held: Usage,
}

impl Account {
    /// The room for one of this Trigger's `lanes`, which now holds `held`.
    pub(crate) fn room(&self, lanes: usize, held: Usage) -> Room {
        let Budget { loaded, parked, busy_namespaces, .. } = &*self.budget;
        let sharers = busy_namespaces.load(Relaxed).max(1) * self.neighbours.load(Relaxed).max(1);
        let parts = sharers.max(LARGEST_SHARE) * lanes.max(1);
        let limit = |pool: &Pool, held: usize| (pool.limit / parts).min(held + pool.free());
        Room {
            limit: Usage { loaded: limit(loaded, held.loaded), parked: limit(parked, held.parked) },
            overdraft: loaded.free() >= loaded.limit / 4,
        }
    }

    /// Records that a lane's holdings changed.
    pub(crate) fn adjust(&mut self, before: Usage, after: Usage) {
        let was_busy = self.is_busy();
        self.held.loaded = self.held.loaded + after.loaded - before.loaded;
        self.held.parked = self.held.parked + after.parked - before.parked;
        self.budget.loaded.adjust(before.loaded, after.loaded);
        self.budget.parked.adjust(before.parked, after.parked);
        match (was_busy, self.is_busy()) {
            (false, true) if self.neighbours.fetch_add(1, Relaxed) == 0 => {
                self.budget.busy_namespaces.fetch_add(1, Relaxed);
            }
            (true, false) if self.neighbours.fetch_sub(1, Relaxed) == 1 => {
                self.budget.busy_namespaces.fetch_sub(1, Relaxed);
            }
            _ => {}
        }
    }

    fn is_busy(&self) -> bool {
        self.held != Usage::default()
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.adjust(self.held, Usage::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTHING: Usage = Usage { loaded: 0, parked: 0 };

    fn busy(budget: &Arc<Budget>, namespace: &str, loaded: usize) -> Account {
        let mut account = budget.open_account(namespace);
        account.adjust(NOTHING, Usage { loaded, parked: 0 });
        account
    }

    #[test]
    fn a_crowded_namespace_shrinks_only_its_own_shares() {
        let budget = Budget::new(4_000_000);
        let crowd: Vec<_> = (0..100).map(|_| busy(&budget, "crowd", 1)).collect();
        let alone = busy(&budget, "alone", 1);
        assert_eq!(crowd[0].room(1, NOTHING).limit.loaded, 3_000_000 / 2 / 100);
        assert_eq!(alone.room(1, NOTHING).limit.loaded, 3_000_000 / LARGEST_SHARE);
    }

    #[test]
    fn a_full_pool_has_room_again_once_an_account_closes() {
        let budget = Budget::new(4_000);
        let hog = busy(&budget, "a", 3_000);
        let other = budget.open_account("b");
        let room = other.room(1, NOTHING);
        assert_eq!((room.limit.loaded, room.overdraft), (0, false));
        drop(hog);
        assert!(other.room(1, NOTHING).overdraft);
    }
}
