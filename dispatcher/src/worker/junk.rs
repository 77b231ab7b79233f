//! Keeping the records that are no events as dead letters, beside the deliveries.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use switchyard_delivery::dead_letters::{self, NewLetter};
use switchyard_model::{BrokerRoute, Offset};
use switchyard_storage::{Result, Storage, StorageError};
use switchyard_telemetry::Throttle;

use super::Worker;
use super::errands::TenureId;

const READ_BYTES: usize = 256 * 1024;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

static WARNINGS: Throttle = Throttle::new();

/// The offsets whose junk is now in the store.
pub(super) type Stored = (TenureId, Range<Offset>);

impl Worker {
    /// Starts on the partition's next stretch, unless one is under way.
    pub(super) fn store_junk(&mut self, id: TenureId) {
        let Some(offsets) = self.engine.unstored_junk(id.partition) else { return };
        let Some(tenure) = self.tenure(id).filter(|tenure| !tenure.storing_junk) else { return };
        tenure.storing_junk = true;
        let (storage, broker) = (self.services.storage.clone(), self.engine.broker().clone());
        self.junk_stores.push(store(storage, broker, id, offsets).boxed());
    }

    pub(super) fn on_junk_stored(&mut self, (id, stored): Stored) {
        let Some(tenure) = self.tenure(id) else { return };
        tenure.storing_junk = false;
        self.engine.on_junk_stored(id.partition, stored);
        self.store_junk(id);
    }
}

async fn store(
    storage: Arc<dyn Storage>,
    broker: Arc<BrokerRoute>,
    tenure: TenureId,
    offsets: Range<Offset>,
) -> Stored {
    let end = match store_some(&*storage, &broker, tenure.partition, &offsets).await {
        Ok(end) => end,
        Err(error) => {
            if WARNINGS.allows() {
                tracing::warn!(
                    namespace = broker.namespace,
                    broker = broker.name,
                    partition = tenure.partition,
                    offset = offsets.start,
                    %error,
                    "cannot store a record that is no event as a dead letter; trying again"
                );
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            offsets.start
        }
    };
    (tenure, offsets.start..end)
}

/// Stores the junk of one read, and returns the offset up to which that goes.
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
