//! What a [`Fetcher`](super::Fetcher) receives.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;
use switchyard_model::{LeaderEpoch, Offset};

use super::Owned;

/// News of one partition. It borrows the fetcher, whose client must outlive it.
pub(crate) struct Fetched<'a> {
    source: Source,
    _event: Owned<sys::rd_kafka_event_t>,
    _fetcher: PhantomData<&'a ()>,
}

enum Source {
    /// Owned by the event.
    Message(*const sys::rd_kafka_message_t),
    Notice(Owned<sys::rd_kafka_topic_partition_t>),
}

pub(crate) enum Content<'a> {
    Message(Message<'a>),
    /// Everything before this offset has been given, and it was the partition's end.
    End(Offset),
    Failed(Code),
}

impl Fetched<'_> {
    /// `None` for an event that concerns no partition.
    pub(super) fn new(event: Owned<sys::rd_kafka_event_t>) -> Option<Self> {
        // SAFETY: the event is live. A message belongs to it; a partition is a copy that we own.
        let source = unsafe {
            if sys::rd_kafka_event_type(event.get()) == sys::RD_KAFKA_EVENT_FETCH {
                let message = sys::rd_kafka_event_message_next(event.get());
                message.as_ref().filter(|message| !message.rkt.is_null())?;
                Source::Message(message)
            } else {
                let partition = sys::rd_kafka_event_topic_partition(event.get());
                Source::Notice(Owned::new(partition, sys::rd_kafka_topic_partition_destroy)?)
            }
        };
        Some(Self { source, _event: event, _fetcher: PhantomData })
    }

    pub(crate) fn partition(&self) -> (&str, u32) {
        // SAFETY: the source, and the name that it leads to, live as long as `self`.
        let (topic, partition) = unsafe {
            match &self.source {
                &Source::Message(message) => {
                    (CStr::from_ptr(sys::rd_kafka_topic_name((*message).rkt)), (*message).partition)
                }
                Source::Notice(notice) => {
                    (CStr::from_ptr((*notice.get()).topic), (*notice.get()).partition)
                }
            }
        };
        (topic.to_str().unwrap_or_default(), partition.cast_unsigned())
    }

    pub(crate) fn content(&self) -> Content<'_> {
        // SAFETY: the source lives as long as `self`.
        let (code, offset, message) = unsafe {
            match &self.source {
                &Source::Message(message) => ((*message).err, (*message).offset, Some(&*message)),
                Source::Notice(notice) => ((*notice.get()).err, (*notice.get()).offset, None),
            }
        };
        match (Code::from(code), message) {
            (Code::NoError, Some(message)) => Content::Message(Message(message)),
            (Code::PartitionEOF, _) => Content::End(Offset::try_from(offset).unwrap_or(0)),
            (code, _) => Content::Failed(code),
        }
    }
}

/// A Kafka record in librdkafka's buffer.
pub(crate) struct Message<'a>(&'a sys::rd_kafka_message_t);

impl<'a> Message<'a> {
    pub(crate) fn offset(&self) -> Offset {
        Offset::try_from(self.0.offset).unwrap_or(0)
    }

    /// Milliseconds since the Unix epoch, or 0 if the record has no time.
    pub(crate) fn timestamp(&self) -> u64 {
        // SAFETY: the message is live, and the kind of timestamp is optional.
        u64::try_from(unsafe { sys::rd_kafka_message_timestamp(self.0, null_mut()) }).unwrap_or(0)
    }

    pub(crate) fn epoch(&self) -> LeaderEpoch {
        // SAFETY: the message is live.
        unsafe { sys::rd_kafka_message_leader_epoch(self.0) }
    }

    pub(crate) fn key(&self) -> Option<&'a [u8]> {
        // SAFETY: the message owns this many bytes there.
        unsafe { bytes(self.0.key, self.0.key_len) }
    }

    pub(crate) fn value(&self) -> Option<&'a [u8]> {
        // SAFETY: the message owns this many bytes there.
        unsafe { bytes(self.0.payload, self.0.len) }
    }

    /// Bytes of a name that are not UTF-8 become U+FFFD.
    pub(crate) fn headers(&self) -> Vec<(Cow<'a, str>, Option<&'a [u8]>)> {
        let mut list = null_mut();
        // SAFETY: the list, its names and its values belong to the message. Each call leaves its
        // outputs null if it fails.
        unsafe {
            sys::rd_kafka_message_headers(self.0, &mut list);
            let count = if list.is_null() { 0 } else { sys::rd_kafka_header_cnt(list) };
            let mut headers = Vec::with_capacity(count);
            for index in 0..count {
                let (mut name, mut value, mut length) = (null(), null(), 0);
                sys::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length);
                if !name.is_null() {
                    headers.push((CStr::from_ptr(name).to_string_lossy(), bytes(value, length)));
                }
            }
            headers
        }
    }
}

/// # Safety
/// `start` is null or points to `length` bytes that live for `'a`.
pub(super) unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}
