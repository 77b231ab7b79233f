//! A consumer outside any group, whose partitions start and stop singly.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use switchyard_model::Offset;

use super::{Authenticated, Fetched, Owned};
use crate::client::diagnostics::{Context, serve_events};

const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

/// Its calls may block. Fields drop in order, so the client outlives its handles.
pub(crate) struct Fetcher {
    /// All that it has ever fetched, since the client keeps them anyway.
    topics: HashMap<String, OpenTopic>,
    queue: Owned<sys::rd_kafka_queue_t>,
    waker: Waker,
    consumer: Authenticated<BaseConsumer<Context>>,
}

struct OpenTopic {
    handle: Owned<sys::rd_kafka_topic_t>,
    started: HashSet<i32>,
}

/// Ends a [`Fetcher::poll`] early, from any thread.
#[derive(Clone, Default)]
pub(crate) struct Waker(Arc<Mutex<Option<QueuePointer>>>);

struct QueuePointer(*mut sys::rd_kafka_queue_t);

// SAFETY: librdkafka's queues are thread safe.
unsafe impl Send for QueuePointer {}

impl Waker {
    pub(crate) fn wake(&self) {
        if let Some(queue) = &*self.0.lock() {
            // SAFETY: the fetcher clears the pointer, under this lock, before it frees the queue.
            unsafe { sys::rd_kafka_queue_yield(queue.0) }
        }
    }
}

impl Fetcher {
    pub(crate) fn new(consumer: Authenticated<BaseConsumer<Context>>) -> KafkaResult<Self> {
        // SAFETY: the client is live, and the new queue is ours.
        let queue = unsafe {
            let queue = sys::rd_kafka_queue_new(consumer.client().native_ptr());
            Owned::new(queue, sys::rd_kafka_queue_destroy)
        };
        let queue = queue.ok_or_else(|| KafkaError::ClientCreation("no queue".into()))?;
        let waker = Waker(Arc::new(Mutex::new(Some(QueuePointer(queue.get())))));
        Ok(Self { topics: HashMap::new(), queue, waker, consumer })
    }

    /// Returns once the cluster has answered, and the client knows every leader.
    pub(crate) fn connected(self, timeout: Duration) -> KafkaResult<Self> {
        self.consumer.fetch_metadata(None, timeout).map(|_| self)
    }

    pub(crate) fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Fetches the partition from `offset`. Nothing fetched for it earlier will be given.
    pub(crate) fn start(
        &mut self,
        topic: &str,
        partition: u32,
        offset: Offset,
    ) -> Result<(), Code> {
        self.stop(topic, partition);
        let partition = i32::try_from(partition).map_err(|_| Code::UnknownPartition)?;
        let offset = i64::try_from(offset).map_err(|_| Code::OffsetOutOfRange)?;
        let queue = self.queue.get();
        let open = self.open(topic)?;
        // SAFETY: both handles are live, and the partition is not started.
        unsafe {
            if sys::rd_kafka_consume_start_queue(open.handle.get(), partition, offset, queue) != 0 {
                return Err(sys::rd_kafka_last_error().into());
            }
        }
        open.started.insert(partition);
        Ok(())
    }

    pub(crate) fn stop(&mut self, topic: &str, partition: u32) {
        let partition = partition.cast_signed();
        if let Some(open) = self.topics.get_mut(topic)
            && open.started.remove(&partition)
        {
            // SAFETY: the handle is live, and the partition was started.
            unsafe { sys::rd_kafka_consume_stop(open.handle.get(), partition) };
        }
    }

    pub(crate) fn known_topics(&self) -> usize {
        self.topics.len()
    }

    /// Goes on as `fresh`, with the wakers given out so far, and returns the former client.
    pub(crate) fn replace(&mut self, mut fresh: Self) -> Self {
        std::mem::swap(&mut *self.waker.0.lock(), &mut *fresh.waker.0.lock());
        std::mem::swap(&mut self.waker, &mut fresh.waker);
        std::mem::replace(self, fresh)
    }

    pub(crate) fn poll(&self, timeout: Duration) -> Option<Fetched<'_>> {
        Fetched::new(self.queue.poll(timeout)?)
    }

    /// Passes on the client's logs and errors.
    pub(crate) fn serve_events(&self) {
        serve_events(&self.consumer);
    }

    pub(crate) fn knows_leader(&self, topic: &str, partition: u32) -> bool {
        // SAFETY: the handle is live.
        self.topics.get(topic).is_some_and(|open| unsafe {
            sys::rd_kafka_topic_partition_available(open.handle.get(), partition.cast_signed()) == 1
        })
    }

    /// Asks again who leads the partitions of one topic, or of all. A failure changes nothing.
    pub(crate) fn refresh_leaders(&self, topic: Option<&str>) {
        let _ = self.consumer.fetch_metadata(topic, METADATA_TIMEOUT);
    }

    /// The partition's end, as the latest fetch reported it.
    pub(crate) fn last_seen_end(&self, topic: &str, partition: u32) -> Option<Offset> {
        let name = CString::new(topic).ok()?;
        let (mut low, mut high) = (-1, -1);
        // SAFETY: the client is live, and the outputs are ours.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                self.consumer.client().native_ptr(),
                name.as_ptr(),
                partition.cast_signed(),
                &mut low,
                &mut high,
            );
        }
        Offset::try_from(high).ok()
    }

    fn open(&mut self, topic: &str) -> Result<&mut OpenTopic, Code> {
        if !self.topics.contains_key(topic) {
            let name = CString::new(topic).map_err(|_| Code::InvalidTopic)?;
            let client = self.consumer.client().native_ptr();
            // SAFETY: the client is live, the name is copied, and the handle is ours.
            let handle = unsafe {
                let handle = sys::rd_kafka_topic_new(client, name.as_ptr(), null_mut());
                Owned::new(handle, sys::rd_kafka_topic_destroy).ok_or(Code::InvalidTopic)?
            };
            self.topics.insert(topic.to_owned(), OpenTopic { handle, started: HashSet::new() });
        }
        self.topics.get_mut(topic).ok_or(Code::InvalidTopic)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        *self.waker.0.lock() = None;
        for open in self.topics.values() {
            for &partition in &open.started {
                // SAFETY: the handle is live, and the partition was started.
                unsafe { sys::rd_kafka_consume_stop(open.handle.get(), partition) };
            }
        }
    }
}
