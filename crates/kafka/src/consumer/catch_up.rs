//! A small pool of consumers that read any part of any log.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use switchyard_model::{Batch, Offset};
use switchyard_runtime::off_thread;
use switchyard_storage::{Result, StorageError};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::client::config::{REQUEST_TIMEOUT, Role};
use crate::client::errors::{bad_client, closed, refusal, timed_out};
use crate::client::ffi::{Content, Fetcher};
use crate::client::threads::DropOffThread;
use crate::cluster::{Cluster, RETRY_PAUSE};
use crate::records;

const POOL_SIZE: usize = 4;
/// A consumer fetches ahead for the next read in sequence, and stops if none comes in this time.
const READ_AHEAD_TIME: Duration = Duration::from_millis(500);
/// A consumer is closed when it has been idle this long, or has met this many topics, since it
/// would go on asking after those that are deleted.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_KNOWN_TOPICS: usize = 1024;
/// How long one try holds a consumer, so that a partition with no leader cannot hog the pool.
const TRY_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a read that has records waits for more.
const TOP_UP_WAIT: Duration = Duration::from_millis(5);
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// How many cuts the head readers of a storage have found. What was fetched ahead before the
/// latest may have been lost since.
#[derive(Clone, Default)]
pub(crate) struct CutCount(Arc<AtomicU64>);

impl CutCount {
    pub(crate) fn increment(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

pub(crate) struct CatchUp {
    pub(crate) cuts: CutCount,
    cluster: Arc<Cluster>,
    turns: Arc<Semaphore>,
    /// Made on demand. The last was used most recently.
    idle: DropOffThread<Mutex<Vec<Reader>>>,
}

#[derive(Clone, PartialEq, Eq)]
struct ReadPoint {
    topic: String,
    partition: u32,
    offset: Offset,
    /// So that nothing fetched ahead of a cut is given out after it.
    cuts_found: u64,
}

impl ReadPoint {
    fn empty_batch(&self) -> Batch {
        Batch { start: self.offset, next: self.offset, ..Batch::default() }
    }
}

struct Reader {
    fetcher: Fetcher,
    /// Where it is fetching ahead from.
    point: Option<ReadPoint>,
    used: Instant,
}

type Attempt = std::result::Result<Batch, Code>;

impl CatchUp {
    pub(crate) fn new(cluster: Arc<Cluster>, cuts: CutCount) -> Arc<Self> {
        let turns = Arc::new(Semaphore::new(POOL_SIZE));
        let pool =
            Arc::new(Self { cuts, cluster, turns, idle: DropOffThread::new(Mutex::default()) });
        tokio::spawn(tidy_idle_readers(Arc::downgrade(&pool)));
        pool
    }

    pub(crate) async fn read(
        self: &Arc<Self>,
        topic: &str,
        partition: u32,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Batch> {
        let cuts_found = self.cuts.0.load(Relaxed);
        let mut point = ReadPoint { topic: topic.to_owned(), partition, offset, cuts_found };
        let read = async {
            loop {
                let code = match self.try_read(point.clone(), max_bytes).await? {
                    Ok(batch) => return Ok(batch),
                    Err(code) => code,
                };
                let bounds = self.cluster.partition_bounds(topic, partition).await?;
                let moved = point.offset < bounds.start;
                point.offset = point.offset.max(bounds.start);
                if point.offset >= bounds.end {
                    return Ok(point.empty_batch());
                }
                match code {
                    _ if moved => {}
                    Code::AutoOffsetReset
                    | Code::OperationTimedOut
                    | Code::UnknownPartition
                    | Code::UnknownTopic
                    | Code::UnknownTopicOrPartition => sleep(RETRY_PAUSE).await,
                    _ => return Err(refusal("reading", topic, code)),
                }
            }
        };
        timeout(REQUEST_TIMEOUT, read).await.map_err(|_| timed_out("reading", topic))?
    }

    /// Lets go of the consumers, and of any that a read hands back.
    pub(crate) fn close(&self) {
        self.turns.close();
        drop(DropOffThread::new(std::mem::take(&mut *self.idle.lock())));
    }

    /// Drops what was read ahead from a topic, which a namesake must not inherit.
    pub(crate) fn forget(&self, topic: &str) {
        for reader in self.idle.lock().iter_mut() {
            if let Some(point) = reader.point.as_mut().filter(|point| point.topic == topic) {
                point.offset = Offset::MAX;
            }
        }
    }

    async fn try_read(self: &Arc<Self>, point: ReadPoint, max_bytes: usize) -> Result<Attempt> {
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| closed())?;
        let pool = self.clone();
        let read = move || {
            let _turn = turn;
            let mut reader = pool.take_reader(&point)?;
            let attempt = reader.read(point, max_bytes);
            pool.give_back(reader);
            Ok(attempt)
        };
        // Other programs write these records too, so a panic must cost no more than this read.
        let outcome = off_thread(|| catch_unwind(AssertUnwindSafe(read))).await;
        outcome.map_err(|_| StorageError::Unavailable("a Kafka call failed: it panicked".into()))?
    }

    /// Prefers the reader that is already there, then one that is reading ahead for nobody.
    fn take_reader(&self, point: &ReadPoint) -> Result<Reader> {
        let mut idle = self.idle.lock();
        let at = |wanted| idle.iter().rposition(|reader| reader.point.as_ref() == wanted);
        let busy = POOL_SIZE.saturating_sub(self.turns.available_permits() + 1);
        let full = !idle.is_empty() && idle.len() + busy >= POOL_SIZE;
        if let Some(index) = at(Some(point)).or_else(|| at(None)).or(full.then_some(0)) {
            return Ok(idle.remove(index));
        }
        drop(idle);
        let fetcher = self.cluster.config.client(Role::CatchUp).fetcher();
        Ok(Reader { fetcher: fetcher.map_err(bad_client)?, point: None, used: Instant::now() })
    }

    fn give_back(&self, reader: Reader) {
        let mut idle = self.idle.lock();
        let is_worn = reader.fetcher.known_topics() >= MAX_KNOWN_TOPICS;
        if !self.turns.is_closed() && idle.len() < POOL_SIZE && !is_worn {
            idle.push(reader);
        }
    }

    /// Stops read-ahead that nobody came for, closes idle consumers, and passes on the others' logs.
    fn tidy(&self) {
        let mut idle = self.idle.lock();
        let unused = Vec::from_iter(idle.extract_if(.., |it| it.used.elapsed() >= IDLE_TIMEOUT));
        for reader in idle.iter_mut() {
            if reader.used.elapsed() >= READ_AHEAD_TIME {
                reader.stop();
            }
            reader.fetcher.serve_events();
        }
        // Closing takes a while, so the pool is let go first.
        drop(idle);
        drop(unused);
    }
}

async fn tidy_idle_readers(pool: Weak<CatchUp>) {
    loop {
        sleep(READ_AHEAD_TIME).await;
        let Some(pool) = pool.upgrade().filter(|pool| !pool.turns.is_closed()) else { return };
        if pool.idle.try_lock().is_some_and(|idle| !idle.is_empty()) {
            off_thread(move || pool.tidy()).await;
        }
    }
}

impl Reader {
    fn read(&mut self, point: ReadPoint, max_bytes: usize) -> Attempt {
        let mut attempt = Ok(Batch::default());
        if self.point.as_ref() == Some(&point) {
            attempt = self.collect(&point, max_bytes);
        }
        // An end that was reached while reading ahead may have moved since.
        if attempt.as_ref().is_ok_and(|batch| batch.records.is_empty()) {
            self.start(&point)?;
            attempt = self.collect(&point, max_bytes);
        }
        let end = self.fetcher.last_seen_end(&point.topic, point.partition);
        match &attempt {
            Ok(batch)
                if self.point.is_some()
                    && !batch.records.is_empty()
                    && end.is_some_and(|end| batch.next < end) =>
            {
                self.point = Some(ReadPoint { offset: batch.next, ..point });
            }
            _ => self.stop(),
        }
        self.used = Instant::now();
        attempt
    }

    fn start(&mut self, point: &ReadPoint) -> std::result::Result<(), Code> {
        self.stop();
        self.fetcher.start(&point.topic, point.partition, point.offset)?;
        self.point = Some(point.clone());
        if !self.fetcher.knows_leader(&point.topic, point.partition) {
            self.fetcher.refresh_leaders(Some(&point.topic));
        }
        if self.fetcher.knows_leader(&point.topic, point.partition) {
            return Ok(());
        }
        self.stop();
        Err(Code::UnknownPartition)
    }

    fn stop(&mut self) {
        if let Some(point) = self.point.take() {
            self.fetcher.stop(&point.topic, point.partition);
        }
    }

    /// A batch ends with its leader epoch. The next record is then dropped, and fetching stops.
    fn collect(&mut self, point: &ReadPoint, max_bytes: usize) -> Attempt {
        let mut batch = point.empty_batch();
        let (mut bytes, began) = (0, Instant::now());
        let mut epoch_ended = false;
        let at_end = |next| self.fetcher.last_seen_end(&point.topic, point.partition) <= Some(next);
        while batch.records.is_empty() || bytes < max_bytes {
            let fetched = match self.fetcher.poll(Duration::ZERO) {
                None if batch.records.is_empty() => self.fetcher.poll(POLL_PERIOD),
                None if !at_end(batch.next) => self.fetcher.poll(TOP_UP_WAIT),
                ready => ready,
            };
            let Some(fetched) = fetched else {
                if !batch.records.is_empty() {
                    break;
                }
                let led = self.fetcher.knows_leader(&point.topic, point.partition);
                if !led || began.elapsed() >= TRY_TIMEOUT {
                    return Err(Code::OperationTimedOut);
                }
                continue;
            };
            if fetched.partition() != (point.topic.as_str(), point.partition) {
                continue;
            }
            match fetched.content() {
                Content::Message(message) if message.offset() < batch.next => {}
                Content::Message(message)
                    if batch.epoch.is_some_and(|it| it != message.epoch()) =>
                {
                    epoch_ended = true;
                    break;
                }
                Content::Message(message) => {
                    batch.epoch = Some(message.epoch());
                    let (record, size) = records::decode(&message);
                    batch.next = record.offset.saturating_add(1);
                    batch.records.push(record);
                    bytes += size;
                }
                Content::End(end) => {
                    batch.next = batch.next.max(end);
                    break;
                }
                Content::Failed(code) => return Err(code),
            }
        }
        if epoch_ended {
            self.stop();
        }
        Ok(batch)
    }
}
