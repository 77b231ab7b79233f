//! The thread that applies retention, also to logs that nobody writes to.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use switchyard_runtime::Throttle;

use super::catalog::Catalog;
use super::{now_millis, pool};
use crate::Result;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The thread ends when the sender is dropped.
pub(super) fn start(catalog: &Arc<Catalog>) -> Result<mpsc::Sender<()>> {
    let (running, stopped) = mpsc::channel();
    let catalog = Arc::downgrade(catalog);
    pool::spawn_thread("log-retention", move || {
        let warnings = Throttle::new();
        while stopped.recv_timeout(SWEEP_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if let Err(error) = sweep(&catalog)
                && warnings.allows()
            {
                tracing::warn!(%error, "could not remove expired events");
            }
        }
    })?;
    Ok(running)
}

/// Visits every partition, even after one has failed.
fn sweep(catalog: &Weak<Catalog>) -> Result<()> {
    let now = now_millis();
    let mut outcome = Ok(());
    for log in catalog.upgrade().map(|catalog| catalog.all()).unwrap_or_default() {
        let Some(retention) = log.settings.retention() else { continue };
        for partition in &log.partitions {
            outcome = outcome.and(partition.expire(retention, now));
        }
    }
    outcome
}
