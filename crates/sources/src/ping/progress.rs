//! The last tick that each source has settled. Its stored form is a version byte, then JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use switchyard_model::{Seconds, Uid, unix_now};
use switchyard_revisions::Routes;
use switchyard_runtime::Backoff;
use switchyard_storage::{Checkpoints, Result, StorageError};
use tokio_util::sync::CancellationToken;

const FORMAT_VERSION: u8 = 1;
/// A source that is not in the table is kept this long after its last tick. It may be a new one
/// that this process has yet to hear of.
const UNKNOWN_KEPT: Seconds = 3600;

type LastTicks = BTreeMap<Uid, Seconds>;

pub(super) struct Progress {
    routes: Routes,
    checkpoints: Arc<dyn Checkpoints>,
    /// With a count of its changes.
    last: Mutex<(LastTicks, u64)>,
    /// The count that is stored. Sources that wait for this lock share the next save.
    saved: tokio::sync::Mutex<u64>,
    /// Cancelled once this process may start no more ticks.
    pub(super) stop: CancellationToken,
}

impl Progress {
    /// Takes over from the last owner. With no readable checkpoint, ticks would be sent again.
    pub(super) async fn claim(
        routes: Routes,
        checkpoints: Arc<dyn Checkpoints>,
        stop: CancellationToken,
    ) -> Self {
        let mut backoff = Backoff::default();
        let last = loop {
            match checkpoints.claim().await.and_then(decode) {
                Ok(last) => break last,
                Err(error) => tracing::warn!(%error, "PingSources wait for their checkpoint"),
            }
            backoff.wait().await;
        };
        Self { routes, checkpoints, last: Mutex::new((last, 0)), saved: Default::default(), stop }
    }

    pub(super) fn last(&self, source: &Uid) -> Option<Seconds> {
        self.last.lock().0.get(source).copied()
    }

    /// Returns once the tick is stored, so that a crash repeats at most one of each source.
    pub(super) async fn settle(&self, source: &Uid, tick: Seconds) {
        let change = {
            let (last, changes) = &mut *self.last.lock();
            last.insert(source.clone(), tick);
            *changes += 1;
            *changes
        };
        let (mut saved, mut backoff) = (self.saved.lock().await, Backoff::default());
        while *saved < change {
            let (checkpoint, changes) = self.encode();
            match self.checkpoints.save(checkpoint).await {
                Ok(()) => *saved = changes,
                Err(StorageError::Fenced) => return self.stop.cancel(),
                Err(error) => {
                    tracing::warn!(%error, "PingSources wait until their checkpoint is saved");
                    backoff.wait().await;
                }
            }
        }
    }

    fn encode(&self) -> (Bytes, u64) {
        let (table, now) = (self.routes.current(), unix_now());
        let (last, changes) = &mut *self.last.lock();
        last.retain(|uid, tick| {
            table.ping_sources().contains_key(uid) || now.saturating_sub(*tick) < UNKNOWN_KEPT
        });
        let mut stored = vec![FORMAT_VERSION];
        serde_json::to_writer(&mut stored, last).expect("a Vec takes any map with text for keys");
        (stored.into(), *changes)
    }
}

fn decode(stored: Option<Bytes>) -> Result<LastTicks> {
    match stored.as_deref() {
        None => Ok(LastTicks::new()),
        Some([FORMAT_VERSION, json @ ..]) => {
            serde_json::from_slice(json).map_err(|error| StorageError::Damaged(error.to_string()))
        }
        Some(_) => Err(StorageError::Damaged("it was written by a newer Switchyard".into())),
    }
}
