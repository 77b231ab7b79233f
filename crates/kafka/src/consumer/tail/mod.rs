//! Following many partitions with one consumer, each into a bounded buffer of its own.

mod buffer;
mod checked;
mod fetch_loop;
mod replacement;
mod search;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use switchyard_model::Offset;
use switchyard_storage::{Result, StorageError};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::client::config::Role;
use crate::client::errors::{bad_client, closed};
use crate::client::ffi::{Message, Waker};
use crate::client::threads::detached;
use crate::cluster::Cluster;
pub(crate) use buffer::Chunk;
use buffer::{Buffer, FetchState, RecordStamp};
pub(crate) use checked::CheckedTail;
use fetch_loop::FetchLoop;
use search::Records;

/// The wait before fetching again after an error, or from past the end.
const RECOVERY_PAUSE: Duration = Duration::from_millis(200);

/// Turns a record into an item and the memory that it takes.
pub(crate) type Decode<T> = fn(&Message<'_>) -> (T, usize);

/// One consumer and its thread, which end with the last handle.
pub(crate) struct Tails<T> {
    cluster: Arc<Cluster>,
    /// Slots whose state has changed. A slot is queued only on a change, so this stays short.
    changed: mpsc::Sender<Arc<Slot<T>>>,
    waker: Waker,
    buffered: Arc<AtomicUsize>,
    opened: AtomicU64,
}

/// What one reader shares with the thread.
struct Slot<T> {
    topic: String,
    partition: u32,
    /// Of two readers of a partition, the later one is served.
    number: u64,
    buffer: Mutex<Buffer<T>>,
    news: Notify,
}

/// A reader of one partition, which leaves it to [`CheckedTail`] to look for cuts.
struct Tail<T> {
    tails: Arc<Tails<T>>,
    slot: Arc<Slot<T>>,
    /// An offset that retention has removed, and the first one left.
    gap: Option<(Offset, Offset)>,
}

impl<T: Send + 'static> Tails<T> {
    pub(crate) async fn start(cluster: &Arc<Cluster>, decode: Decode<T>) -> Result<Arc<Self>> {
        let cluster = cluster.clone();
        detached(move || {
            let settings = cluster.config.client(Role::Tail);
            let fetcher = settings.fetcher().map_err(bad_client)?;
            let (changed, changes) = mpsc::channel();
            let (waker, buffered) = (fetcher.waker(), Arc::<AtomicUsize>::default());
            let fetch_loop = FetchLoop::new(fetcher, settings, decode, buffered.clone());
            let closing = cluster.threads.closing.clone();
            cluster.threads.spawn("kafka-tail", move || fetch_loop.run(&changes, &closing))?;
            Ok(Arc::new(Self { cluster, changed, waker, buffered, opened: AtomicU64::new(0) }))
        })
        .await
    }

    /// Nothing is fetched until the first read.
    pub(crate) fn open(self: &Arc<Self>, topic: &str, partition: u32) -> CheckedTail<T> {
        let slot = Arc::new(Slot {
            topic: topic.to_owned(),
            partition,
            number: self.opened.fetch_add(1, Relaxed),
            buffer: Mutex::new(Buffer::new(self.buffered.clone())),
            news: Notify::new(),
        });
        CheckedTail::new(Tail { tails: self.clone(), slot, gap: None })
    }
}

impl<T> Tail<T> {
    /// Waits until there is something at or after `offset`. A failed fetch gives an empty chunk, so
    /// that the reader can look for a cut. Safe to cancel.
    async fn read_from(&mut self, offset: Offset) -> Result<Chunk<T>> {
        loop {
            let from = self.gap.filter(|gap| gap.0 == offset).map_or(offset, |gap| gap.1);
            let (chunk, state) = self.with_buffer(|buffer| buffer.take(from));
            match (chunk, state) {
                (Some(chunk), _) => return Ok(chunk),
                (None, FetchState::Closed) => return Err(StorageError::Fenced),
                (None, FetchState::Failed(code)) => {
                    if let Some(chunk) = self.recover(offset, from, code).await? {
                        return Ok(chunk);
                    }
                }
                (None, _) => self.wait_for_news().await?,
            }
        }
    }

    fn with_buffer<R>(&self, change: impl FnOnce(&mut Buffer<T>) -> R) -> (R, FetchState) {
        let mut buffer = self.slot.buffer.lock();
        let before = buffer.state;
        let result = change(&mut buffer);
        let state = buffer.state;
        drop(buffer);
        if state != before {
            self.tell_thread();
        }
        (result, state)
    }

    async fn wait_for_news(&self) -> Result<()> {
        let closing = &self.tails.cluster.threads.closing;
        closing.run_until_cancelled(self.slot.news.notified()).await.ok_or_else(closed)
    }

    /// Finds out why fetching `from` failed. Returns `None` if the read can go on past a gap.
    async fn recover(
        &mut self,
        asked: Offset,
        from: Offset,
        code: Code,
    ) -> Result<Option<Chunk<T>>> {
        let Slot { topic, partition, .. } = &*self.slot;
        let bounds = self.tails.cluster.partition_bounds(topic, *partition).await?;
        if from < bounds.start {
            self.gap = Some((asked, bounds.start));
            return Ok(bounds.is_empty().then(|| Chunk::empty(bounds.start)));
        }
        self.pause_after(code, from).await?;
        Ok(Some(Chunk::empty(asked)))
    }

    /// Lets the next read fetch again, after a failure in a partition that exists.
    async fn pause_after(&self, code: Code, from: Offset) -> Result<()> {
        sleep(RECOVERY_PAUSE).await;
        self.slot.buffer.lock().stop();
        let Slot { topic, partition, .. } = &*self.slot;
        match code {
            Code::AutoOffsetReset
            | Code::UnknownPartition
            | Code::UnknownTopic
            | Code::UnknownTopicOrPartition => Ok(()),
            _ => Err(StorageError::Unavailable(format!(
                "reading topic {topic} [{partition}] at offset {from}: {code}"
            ))),
        }
    }

    fn tell_thread(&self) {
        // The thread is gone only after a close, which readers see for themselves.
        let _ = self.tails.changed.send(self.slot.clone());
        self.tails.waker.wake();
    }
}

impl<T> Records for Tail<T> {
    /// Fetches the first record at or after `offset` afresh, and leaves it for the next read.
    async fn first_from(&mut self, offset: Offset) -> Result<Option<RecordStamp>> {
        self.with_buffer(|buffer| buffer.seek(offset));
        loop {
            match self.with_buffer(Buffer::peek) {
                (_, FetchState::Closed) => return Err(StorageError::Fenced),
                (Some(first), _) => return Ok(first),
                (None, FetchState::Failed(code)) => {
                    let Slot { topic, partition, .. } = &*self.slot;
                    let bounds = self.tails.cluster.partition_bounds(topic, *partition).await?;
                    let from = offset.max(bounds.start);
                    if from >= bounds.end {
                        return Ok(None);
                    }
                    if from != self.slot.buffer.lock().next {
                        self.with_buffer(|buffer| buffer.seek(from));
                    } else {
                        self.pause_after(code, from).await?;
                    }
                }
                (None, _) => self.wait_for_news().await?,
            }
        }
    }
}

impl<T> Drop for Tail<T> {
    fn drop(&mut self) {
        self.slot.buffer.lock().close();
        self.tell_thread();
    }
}
