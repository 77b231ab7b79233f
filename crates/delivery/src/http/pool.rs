//! The idle connections of the whole process, and the one task that expires them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::connect::Connection;
use super::idle::{Idle, OriginId, TenantId};

pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// At most this many sweeps in one idle timeout.
const SWEEPS: u32 = 30;

pub(super) struct Pool {
    idle: Mutex<Idle<Connection>>,
    timeout: Duration,
    /// Changed only under the lock of `idle`.
    sweeping: AtomicBool,
}

impl Pool {
    pub(super) fn new(limit: usize, timeout: Duration) -> Arc<Self> {
        Arc::new(Self { idle: Mutex::new(Idle::new(limit)), timeout, sweeping: false.into() })
    }
}

/// Runs only while some connection is idle.
async fn sweep(pool: Weak<Pool>, mut due: Instant) {
    loop {
        sleep_until(due).await;
        let Some(pool) = pool.upgrade() else { return };
        let now = Instant::now();
        let expired = pool.idle.lock().expire(now);
        drop(expired);
        let idle = pool.idle.lock();
        let Some(next) = idle.next_expiry() else { return pool.sweeping.store(false, Relaxed) };
        due = next.max(now + pool.timeout / SWEEPS);
    }
}

/// One origin's place in the pool.
pub(super) struct IdleConnections {
    pool: Arc<Pool>,
    id: OriginId,
}

impl IdleConnections {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        let id = pool.idle.lock().add_origin();
        Self { pool, id }
    }

    pub(super) fn take(&self) -> Option<Connection> {
        self.pool.idle.lock().take(self.id)
    }

    pub(super) fn put(&self, connection: Connection, tenant: &Tenant) {
        let expiry = Instant::now() + self.pool.timeout;
        let mut idle = self.pool.idle.lock();
        let evicted = idle.put(self.id, tenant.id, connection, expiry);
        let was_sweeping = self.pool.sweeping.swap(true, Relaxed);
        drop(idle);
        drop(evicted);
        if !was_sweeping {
            tokio::spawn(sweep(Arc::downgrade(&self.pool), expiry));
        }
    }
}

impl Drop for IdleConnections {
    fn drop(&mut self) {
        let _closed_after_unlocking = self.pool.idle.lock().remove_origin(self.id);
    }
}

/// One namespace's account with the pool.
pub(super) struct Tenant {
    pool: Arc<Pool>,
    id: TenantId,
}

impl Tenant {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        let id = pool.idle.lock().add_tenant();
        Self { pool, id }
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let _closed_after_unlocking = self.pool.idle.lock().remove_tenant(self.id);
    }
}
