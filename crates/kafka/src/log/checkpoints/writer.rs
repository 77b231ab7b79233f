//! One owner's claim and saves. The order of the topic decides who is fenced.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use switchyard_model::Offset;
use switchyard_storage::{Checkpoints, Result, StorageError};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::format::{CLAIM_VALUE, Epoch, Key, Piece, PieceId};
use super::index::{Entry, Index};
use super::{CheckpointTopic, SettledOffset};

pub(crate) struct Writer {
    topic: Arc<CheckpointTopic>,
    log: String,
    partition: u32,
    position: Arc<SettledOffset>,
    ownership: Mutex<Option<Ownership>>,
}

struct Ownership {
    epoch: Epoch,
    /// Counts saves begun.
    sequence: u64,
    /// The slot that does not hold the last save known to be whole.
    free_slot: u8,
}

impl Writer {
    pub(crate) fn new(
        topic: Arc<CheckpointTopic>,
        log: &str,
        partition: u32,
        position: Arc<SettledOffset>,
    ) -> Self {
        Self { topic, log: log.to_owned(), partition, position, ownership: Mutex::new(None) }
    }

    fn key(&self, piece_id: Option<PieceId>) -> String {
        Key { log: &self.log, partition: self.partition, piece_id }.encode()
    }

    fn entry<'a>(&self, index: &'a Index, epoch: Epoch) -> Result<&'a Entry> {
        let entry = index.entry(&self.log, self.partition);
        entry.filter(|entry| entry.epoch == Some(epoch)).ok_or(StorageError::Fenced)
    }

    /// Queues tombstones. One that is lost is sent again after the next save, by any owner.
    async fn discard(&self, piece_ids: Vec<PieceId>) {
        for piece_id in piece_ids {
            let key = self.key(Some(piece_id));
            let tombstone = (Some(key.as_bytes()), None);
            let _ = self.topic.producer.enqueue(&self.topic.topic, tombstone, Instant::now()).await;
        }
    }
}

#[async_trait]
impl Checkpoints for Writer {
    async fn claim(&self) -> Result<Option<Bytes>> {
        let mut ownership = self.ownership.lock().await;
        self.topic.look(0, |_| ()).await?;
        let epoch = self.topic.write(vec![(&self.key(None), Some(CLAIM_VALUE))]).await?;
        let newest = |index: &Index| index.entry(&self.log, self.partition)?.checkpoint();
        let checkpoint = self.topic.look(epoch + 1, newest).await?;
        *ownership = Some(Ownership { epoch, sequence: 0, free_slot: 0 });
        Ok(checkpoint)
    }

    async fn save(&self, checkpoint: Bytes) -> Result<()> {
        let mut ownership = self.ownership.lock().await;
        let ownership = ownership.as_mut().ok_or(StorageError::Fenced)?;
        let (epoch, slot) = (ownership.epoch, ownership.free_slot);
        self.topic.look(0, |index| self.entry(index, epoch).map(drop)).await??;

        ownership.sequence += 1;
        let values = Piece::split(&checkpoint, ownership.sequence);
        let piece_ids: Vec<PieceId> =
            (0..).take(values.len()).map(|index| PieceId { epoch, slot, index }).collect();
        let keys: Vec<String> =
            piece_ids.iter().map(|&piece_id| self.key(Some(piece_id))).collect();
        let records = keys.iter().zip(&values).map(|(key, value)| (&key[..], Some(&value[..])));
        let last = self.topic.write(records.collect()).await?;

        // Reading our own save back shows any claim that came before it.
        let superseded = |piece_id: &PieceId| {
            piece_id.epoch != epoch
                || (piece_id.slot == slot && piece_id.index as usize >= values.len())
        };
        let outcome = self.topic.look(last + 1, |index| match self.entry(index, epoch) {
            Ok(entry) => (Ok(()), entry.piece_ids.iter().copied().filter(superseded).collect()),
            // A successor may have loaded this save and will clear it. A deleted log has none.
            Err(fenced) => match index.entry(&self.log, self.partition).and_then(|e| e.epoch) {
                Some(_) => (Err(fenced), Vec::new()),
                None => (Err(fenced), piece_ids),
            },
        });
        let (outcome, garbage) = outcome.await?;
        if outcome.is_ok() {
            ownership.free_slot = 1 - slot;
        }
        self.discard(garbage).await;
        outcome
    }

    fn report_position(&self, offset: Offset) {
        *self.position.lock() = Some(offset);
    }
}
