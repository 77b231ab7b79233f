//! What a worker waits for from storage. Each errand rides out faults by itself.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use switchyard_delivery::Services;
use switchyard_delivery::clock::Millis;
use switchyard_filter::Slot;
use switchyard_model::{Batch, BrokerRoute, Offset, Position, Revision, Triggers, may_be_same_log};
use switchyard_storage::{Checkpoints, Found, Grant, HeadReader, StorageError};
use switchyard_telemetry::Throttle;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::checkpoint::Checkpoint;
use crate::engine::Update;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const CATCH_UP_READ_BYTES: usize = 256 * 1024;
/// In entries. Encoding more would hold up deliveries noticeably.
const LARGE_CHECKPOINT: usize = 10_000;

static STORAGE_WARNINGS: Throttle = Throttle::new();

/// Names one spell of owning a partition, so that late news from an earlier one is ignored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TenureId {
    pub(super) partition: u32,
    pub(super) serial: u64,
}

pub(super) enum News {
    /// `None` if the grant was revoked before it could be claimed.
    Claimed(Option<Box<Claim>>),
    Compiled {
        update: Update,
        triggers: Triggers,
    },
    Head(Head),
    /// The same, after it has waited for the engine to take in a revision.
    HeadAfterTable(Head),
    Read {
        tenure: TenureId,
        batch: Result<Batch, String>,
    },
    Saved {
        tenure: TenureId,
        result: Result<(), StorageError>,
    },
    Revoked(TenureId),
    /// These Triggers' attempts started by `before` have had their time at an old address.
    Overstayed {
        slots: HashSet<Slot>,
        before: Millis,
    },
}

pub(super) struct Head {
    pub(super) tenure: TenureId,
    pub(super) reader: Box<dyn HeadReader>,
    /// `None` if the read was interrupted.
    pub(super) found: Option<Found<Batch>>,
}

pub(super) struct Claim {
    pub(super) grant: Grant,
    pub(super) checkpoint: Option<Checkpoint>,
}

/// Fences earlier owners, then makes sure that we know every revision that they did.
pub(super) async fn claim(services: Arc<Services>, grant: Grant) -> News {
    let (checkpoints, log) = (grant.checkpoints.clone(), grant.log.clone());
    let claim_once = async || {
        let stored = checkpoints.claim().await?;
        services.routes.catch_up().await?;
        let checkpoint = stored.map(|stored| Checkpoint::decode(&stored)).transpose();
        let checkpoint = checkpoint.map_err(|error| StorageError::Damaged(error.to_string()))?;
        let stored = services.routes.current().revision;
        match checkpoint.as_ref().map(|it| it.revision) {
            // Going on would drop the cursors of Triggers whose routes are yet to be rebuilt.
            Some(known) if known > stored => Err(StorageError::Lost(format!(
                "the revisions end at {stored}, and the checkpoint knows {known}"
            ))),
            _ => Ok(checkpoint),
        }
    };
    let claiming = async {
        loop {
            match claim_once().await {
                Ok(checkpoint) => return checkpoint,
                Err(error) => pause_after("load a checkpoint", &log, &error).await,
            }
        }
    };
    let claimed = grant.revoked.clone().run_until_cancelled(claiming).await;
    News::Claimed(claimed.map(|checkpoint| Box::new(Claim { grant, checkpoint })))
}

pub(super) async fn read_head(
    tenure: TenureId,
    broker: Arc<BrokerRoute>,
    mut reader: Box<dyn HeadReader>,
    position: Position,
    interrupt: CancellationToken,
) -> News {
    let reading = async {
        loop {
            let error = match reader.read_checked(position).await {
                // The controller is about to start every Trigger at the beginning of the new one.
                Ok(Found::Cut(cut)) if !may_be_same_log(&cut.incarnation, &broker.incarnation) => {
                    StorageError::Unavailable("the topic was deleted and made again".into())
                }
                Ok(found) => return found,
                Err(error) => error,
            };
            pause_after("read new events", &broker.log, &error).await;
        }
    };
    let found = interrupt.run_until_cancelled(reading).await;
    News::Head(Head { tenure, reader, found })
}

pub(super) async fn hold(
    head: Head,
    mut known: watch::Receiver<Revision>,
    wanted: Revision,
    until: Instant,
) -> News {
    let _ = timeout_at(until, known.wait_for(|&known| known >= wanted)).await;
    News::HeadAfterTable(head)
}

pub(super) async fn read_back(
    services: Arc<Services>,
    tenure: TenureId,
    log: Arc<str>,
    offset: Offset,
) -> News {
    let read = services.storage.read(&log, tenure.partition, offset, CATCH_UP_READ_BYTES).await;
    let error = match read {
        Ok(batch) if batch.next > offset => return News::Read { tenure, batch: Ok(batch) },
        Ok(_) => StorageError::Unavailable(format!("the log ends before offset {offset}")),
        Err(error) => error,
    };
    pause_after("read a backlog", &log, &error).await;
    News::Read { tenure, batch: Err(error.to_string()) }
}

/// Answers a catch-up read whose records must wait until the head has found the cut before them.
pub(super) async fn await_cut(tenure: TenureId) -> News {
    tokio::time::sleep(RETRY_PAUSE).await;
    News::Read { tenure, batch: Err("the log was truncated".into()) }
}

pub(super) async fn save(
    tenure: TenureId,
    log: Arc<str>,
    checkpoints: Arc<dyn Checkpoints>,
    checkpoint: Checkpoint,
) -> News {
    let floor = checkpoint.floor();
    let result = checkpoints.save(encode(checkpoint).await).await;
    match &result {
        Ok(()) => checkpoints.report_position(floor),
        Err(error) => pause_after("save a checkpoint", &log, error).await,
    }
    News::Saved { tenure, result }
}

async fn encode(checkpoint: Checkpoint) -> Bytes {
    let entries: usize = checkpoint.lanes.iter().map(|(_, lane)| 1 + lane.entries.len()).sum();
    if entries < LARGE_CHECKPOINT {
        checkpoint.encode()
    } else {
        aside(move || checkpoint.encode()).await
    }
}

/// Computes on another thread, so that deliveries go on meanwhile.
pub(super) async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_runtime_is_stopping) => std::future::pending().await,
    }
}

async fn pause_after(what: &str, log: &str, error: &StorageError) {
    // A log that has just been deleted with its Broker is no fault.
    if !matches!(error, StorageError::NoSuchLog(_)) && STORAGE_WARNINGS.allows() {
        tracing::warn!(log, %error, "cannot {what}; trying again");
    }
    tokio::time::sleep(RETRY_PAUSE).await;
}
