//! Every partition's checkpoint, in the compacted topic `<installation>.checkpoints`.

mod format;
mod index;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use switchyard_model::{Offset, Position};
use switchyard_storage::{Found, Result, StorageError};
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::client::config::REQUEST_TIMEOUT;
use crate::client::diagnostics::warn;
use crate::client::errors::{closed, timed_out};
use crate::client::ffi::Message;
use crate::cluster::Cluster;
use crate::consumer::tail::{CheckedTail, Tails};
use crate::producer::Producer;
use crate::records::HOLDING_BYTES;
use crate::topics;
pub use format::fuzz_record;
use format::{Key, VERSION};
use index::{Entry, Index};
pub(crate) use writer::Writer;

/// Only closed segments are compacted, so they close early to keep a restart's reading short.
const TOPIC_CONFIG: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("segment.bytes", "8388608"),
    ("segment.ms", "600000"),
    ("min.cleanable.dirty.ratio", "0.2"),
    ("delete.retention.ms", "3600000"),
];
const READ_RETRY_PAUSE: Duration = Duration::from_millis(500);

/// How far an owner says that its partition is settled.
pub(crate) type SettledOffset = Mutex<Option<Offset>>;

type Stored = (Offset, Bytes, Option<Bytes>);

pub(crate) struct CheckpointTopic {
    cluster: Arc<Cluster>,
    producer: Arc<Producer>,
    topic: String,
    follower: OnceCell<Follower>,
}

/// The topic as read so far by a task, which ends when this is dropped.
struct Follower {
    index: Arc<Mutex<Index>>,
    read_to: watch::Receiver<Progress>,
    _stop: DropGuard,
}

#[derive(Clone, Copy)]
struct Progress {
    next: Offset,
    /// The topic's end when the index was begun. Short of it, the index is not to be trusted.
    first_end: Offset,
}

impl Progress {
    fn covers(self, offset: Offset) -> bool {
        self.next >= offset.max(self.first_end)
    }
}

impl CheckpointTopic {
    pub(crate) fn new(cluster: Arc<Cluster>, producer: Arc<Producer>) -> Arc<Self> {
        let topic = cluster.config.own_name("checkpoints");
        Arc::new(Self { cluster, producer, topic, follower: OnceCell::new() })
    }

    pub(crate) fn name(&self) -> &str {
        &self.topic
    }

    pub(crate) async fn newest(&self, log: &str) -> Result<BTreeMap<u32, Bytes>> {
        let newest = |(partition, entry): (u32, &Entry)| Some((partition, entry.checkpoint()?));
        self.look(0, |index| index.entries(log).filter_map(newest).collect()).await
    }

    pub(crate) async fn forget(&self, log: &str) -> Result<()> {
        self.follower().await?;
        let end = self.end().await?;
        let keys = self.look(end, |index| {
            let keys = index.entries(log).flat_map(|(partition, entry)| {
                let piece_ids = entry.piece_ids.iter().copied().map(Some).chain([None]);
                piece_ids.map(move |piece_id| Key { log, partition, piece_id }.encode())
            });
            keys.collect::<Vec<_>>()
        });
        let keys = keys.await?;
        if keys.is_empty() {
            return Ok(());
        }
        let last = self.write(keys.iter().map(|key| (key.as_str(), None)).collect()).await?;
        self.look(last + 1, |_| ()).await
    }

    /// Returns the last record's offset. The topic exists once anything has looked at it.
    async fn write(&self, records: Vec<(&str, Option<&[u8]>)>) -> Result<Offset> {
        let records = records.into_iter().map(|(key, value)| (Some(key.as_bytes()), value));
        self.producer.write_own(&self.cluster, &self.topic, records.collect()).await
    }

    /// Looks at the index once it covers everything before `offset`.
    async fn look<T>(&self, offset: Offset, look: impl FnOnce(&Index) -> T) -> Result<T> {
        let follower = self.follower().await?;
        let mut read_to = follower.read_to.clone();
        let index = loop {
            {
                let index = follower.index.lock();
                if read_to.borrow_and_update().covers(offset) {
                    break index;
                }
            }
            // A long topic may take long to read, so only a lack of progress is a failure.
            let progress = timeout(REQUEST_TIMEOUT, read_to.changed()).await;
            progress.map_err(|_| timed_out("reading", &self.topic))?.map_err(|_| closed())?;
        };
        match index.newer_format {
            None => Ok(look(&index)),
            Some((offset, version)) => Err(StorageError::Damaged(format!(
                "topic {} has format version {version} at offset {offset}, and this release reads \
                 only version {VERSION}",
                self.topic
            ))),
        }
    }

    async fn follower(&self) -> Result<&Follower> {
        if let Some(follower) = self.follower.get() {
            return Ok(follower);
        }
        // Callers take turns to try, so each needs a deadline of its own.
        let started = self.follower.get_or_try_init(|| Box::pin(self.start_follower()));
        timeout(2 * REQUEST_TIMEOUT, started)
            .await
            .map_err(|_| timed_out("opening", &self.topic))?
    }

    async fn start_follower(&self) -> Result<Follower> {
        topics::ensure_own(&self.cluster, &self.topic, TOPIC_CONFIG).await?;
        self.producer.learn(&self.cluster, &self.topic, 1).await?;
        let first_end = self.end().await?;
        let tail = Tails::start(&self.cluster, decode).await?.open(&self.topic, 0);
        let index = Arc::<Mutex<Index>>::default();
        let (progress, read_to) = watch::channel(Progress { next: 0, first_end });
        let stop = self.cluster.threads.closing.child_token();
        let following = follow(self.topic.clone(), tail, index.clone(), progress, stop.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(following));
        Ok(Follower { index, read_to, _stop: stop.drop_guard() })
    }

    async fn end(&self) -> Result<Offset> {
        Ok(self.cluster.bounds(&self.topic, 0..1).await?.pop().unwrap_or_default().end)
    }
}

async fn follow(
    topic: String,
    mut tail: CheckedTail<Stored>,
    index: Arc<Mutex<Index>>,
    read_to: watch::Sender<Progress>,
    stop: CancellationToken,
) {
    let mut position = Position::default();
    loop {
        match tail.read(position).await {
            Ok(Found::Records(chunk)) => {
                let mut index = index.lock();
                for (offset, key, value) in chunk.items {
                    index.apply(offset, &key, value);
                }
                position = tail.position();
                read_to.send_modify(|progress| progress.next = chunk.next);
            }
            // Owners whose claims were lost find themselves fenced, and resume from what is left.
            Ok(Found::Cut(cut)) => {
                let offset = cut.at;
                tracing::error!(
                    topic,
                    offset,
                    "Kafka lost the newest checkpoints; events may repeat"
                );
                let mut index = index.lock();
                (*index, position) = Default::default();
                read_to.send_replace(Progress { next: 0, first_end: cut.at });
            }
            Err(_) if stop.is_cancelled() => return,
            Err(error) => {
                warn(format_args!("following checkpoints: {error}"));
                sleep(READ_RETRY_PAUSE).await;
            }
        }
        tokio::task::coop::consume_budget().await;
    }
}

fn decode(message: &Message<'_>) -> (Stored, usize) {
    let key = Bytes::copy_from_slice(message.key().unwrap_or_default());
    let value = message.value().map(Bytes::copy_from_slice);
    let size = HOLDING_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
    ((message.offset(), key, value), size)
}
