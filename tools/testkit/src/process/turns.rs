//! Tests that need the whole machine take turns with all the others in their process.

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

static MACHINE: RwLock<()> = RwLock::const_new(());

/// Waits until no other test runs. A test that holds [`shared`] must not ask for this too.
pub async fn exclusive() -> RwLockWriteGuard<'static, ()> {
    MACHINE.write().await
}

/// Waits until no heavy test runs.
pub async fn shared() -> RwLockReadGuard<'static, ()> {
    MACHINE.read().await
}
