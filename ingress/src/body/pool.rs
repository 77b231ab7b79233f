//! Memory for bodies, of which no namespace can take all.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

pub(super) struct Pool {
    total: usize,
    free: Semaphore,
    waiting: AtomicUsize,
    /// What each namespace may still take. One that holds nothing needs no entry.
    allowances: Mutex<HashMap<String, Weak<Semaphore>>>,
    allowance: usize,
}

/// A body's share of a pool, returned on drop.
pub(crate) struct Share<'a> {
    of_pool: SemaphorePermit<'a>,
    of_allowance: Option<OwnedSemaphorePermit>,
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Pool {
    pub(super) fn new(total: usize, allowance: usize) -> Self {
        let (free, allowances) = (Semaphore::new(total), Mutex::default());
        Self { total, free, waiting: 0.into(), allowances, allowance }
    }

    /// Never waits. The first half of the pool is anyone's, which spares most events a lookup.
    pub(super) fn try_take(&self, namespace: &str, bytes: usize) -> Option<Share<'_>> {
        let of_pool = self.free.try_acquire_many(permits(bytes)).ok()?;
        let of_allowance = match self.free.available_permits() >= self.total / 2 {
            true => None,
            false => {
                Some(self.allowance_of(namespace).try_acquire_many_owned(permits(bytes)).ok()?)
            }
        };
        Some(Share { of_pool, of_allowance })
    }

    /// Waits behind the namespace's own bodies first, so its queue does not hold up others.
    /// A body larger than the allowance or the pool takes all of it.
    pub(super) async fn take(&self, namespace: &str, bytes: usize) -> Option<Share<'_>> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        let allowance = self.allowance_of(namespace);
        let allowed =
            allowance.acquire_many_owned(permits(bytes.min(self.allowance))).await.ok()?;
        let of_pool = self.free.acquire_many(permits(bytes.min(self.total))).await.ok()?;
        Some(Share { of_pool, of_allowance: Some(allowed) })
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    #[cfg(test)]
    pub(super) fn available(&self) -> usize {
        self.free.available_permits()
    }

    fn allowance_of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut allowances = self.allowances.lock();
        allowances.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            allowances.retain(|_, allowance| allowance.strong_count() > 0);
            let allowance = Arc::new(Semaphore::new(self.allowance));
            allowances.insert(namespace.to_owned(), Arc::downgrade(&allowance));
            allowance
        })
    }
}

impl Share<'_> {
    pub(super) fn bytes(&self) -> usize {
        self.of_pool.num_permits()
    }

    pub(super) fn shrink_to(&mut self, bytes: usize) {
        drop(self.of_pool.split(self.of_pool.num_permits().saturating_sub(bytes)));
        if let Some(permit) = &mut self.of_allowance {
            drop(permit.split(permit.num_permits().saturating_sub(bytes)));
        }
    }
}

fn permits(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}
