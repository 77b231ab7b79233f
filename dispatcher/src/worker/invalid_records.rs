//! Keeping the records that are no events as dead letters, beside the deliveries.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use switchyard_delivery::dead_letters::{self, NewLetter};
use switchyard_model::{BrokerRoute, Offset};
use switchyard_runtime::Throttle;
use switchyard_storage::{Result, Storage, StorageError};

use super::events::{OwnershipId, WorkerEvent};

const READ_BYTES: usize = 256 * 1024;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

static WARNINGS: Throttle = Throttle::new();

pub(super) async fn store(
    storage: Arc<dyn Storage>,
    broker: Arc<BrokerRoute>,
    id: OwnershipId,
    offsets: Range<Offset>,
) -> WorkerEvent {
    let end = match store_some(&*storage, &broker, id.partition, &offsets).await {
        Ok(end) => end,
        Err(error) => {
            if WARNINGS.allows() {
                tracing::warn!(
                    namespace = broker.namespace,
                    broker = broker.name,
                    partition = id.partition,
                    offset = offsets.start,
                    %error,
                    "cannot store a record that is no event as a dead letter; trying again"
                );
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            offsets.start
        }
    };
    WorkerEvent::InvalidRecordsStored(id, offsets.start..end)
}

/// Stores the invalid records of one read, and returns the offset up to which that goes.
async fn store_some(
    storage: &dyn Storage,
    broker: &BrokerRoute,
    partition: u32,
    offsets: &Range<Offset>,
) -> Result<Offset> {
    let batch = storage.read(&broker.log, partition, offsets.start, READ_BYTES).await?;
    if batch.next <= offsets.start {
        return Err(StorageError::Unavailable("the log ends before that offset".into()));
    }
    let within = batch.records.iter().filter(|record| offsets.contains(&record.offset));
    let letters =
        Vec::from_iter(within.filter_map(|it| NewLetter::of_invalid_record(broker, partition, it)));
    if !letters.is_empty() {
        dead_letters::store_or_locate(storage, &broker.dead_letters, &letters).await?;
    }
    if batch.start > offsets.start {
        tracing::error!(
            namespace = broker.namespace,
            broker = broker.name,
            partition,
            offset = offsets.start,
            "retention removed records that are no events before they were stored as dead letters"
        );
    }
    Ok(batch.next.min(offsets.end))
}
