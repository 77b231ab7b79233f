//! A journal is a log of one partition whose records hold only data.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use switchyard_event::EventBuilder;
use switchyard_model::{LogSpec, NewRecord, Offset, Record};

use super::catalog::Catalog;
use super::log::Log;
use super::partition::Partition;
use crate::{Journal, MAX_JOURNAL_ENTRY, Result, StorageError};

pub(super) struct EmbeddedJournal {
    catalog: Arc<Catalog>,
    log: Arc<Log>,
    partition: Arc<Partition>,
}

impl EmbeddedJournal {
    pub(super) async fn open(catalog: Arc<Catalog>, name: &str) -> Result<Self> {
        let spec = LogSpec {
            name: name.to_owned(),
            partitions: 1,
            max_record_bytes: MAX_JOURNAL_ENTRY,
            ..LogSpec::default()
        };
        let log = catalog.ensure(spec).await?;
        Ok(Self { partition: catalog.partition(name, 0)?, catalog, log })
    }
}

#[async_trait]
impl Journal for EmbeddedJournal {
    async fn append(&self, entries: Vec<Bytes>) -> Result<Offset> {
        let record = |entry| NewRecord {
            key: None,
            event: EventBuilder::default().data(Some(entry)).build(),
        };
        let (_, end) = self.log.append(entries.into_iter().map(record).collect()).await?;
        end.checked_sub(1).ok_or_else(|| StorageError::Invalid("no entries to append".into()))
    }

    async fn read_from(&self, mut offset: Offset) -> Result<Vec<(Offset, Bytes)>> {
        let entry = |record: Record| {
            let event = record.event.map_err(|it| StorageError::Damaged(it.cause))?;
            Ok((record.offset, event.data().cloned().unwrap_or_default()))
        };
        loop {
            let batch = self.partition.read_head(offset).await?;
            if !batch.records.is_empty() {
                return batch.records.into_iter().map(entry).collect();
            }
            offset = batch.next;
        }
    }

    async fn bounds(&self) -> Result<Range<Offset>> {
        self.partition.bounds()
    }

    async fn truncate(&self, offset: Offset) -> Result<()> {
        let partition = self.partition.clone();
        self.catalog.disk.manager.run(move || partition.truncate(offset)).await
    }
}
