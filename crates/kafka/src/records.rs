//! Events as Kafka records, in the CloudEvents Kafka binding.

use bytes::Bytes;
use rdkafka::message::{Header, OwnedHeaders};
use switchyard_event::kafka;
use switchyard_model::{NewRecord, NoEvent, Record};

use crate::client::ffi::Message;

/// A batch's header, and the most that a record's length, flags, time and offset can take.
const FRAMING_BYTES: usize = 61 + 5 + 1 + 10 + 5;
/// What holding a record costs beyond its bytes.
pub(crate) const HOLDING_BYTES: usize = 128;

/// An event in Kafka's terms.
pub(crate) struct Encoded {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: OwnedHeaders,
    /// No less than the size of a batch that holds only this record.
    pub size: usize,
}

pub(crate) fn encode(record: &NewRecord) -> Encoded {
    let mut headers = Some(OwnedHeaders::new_with_capacity(12));
    let (mut size, mut count) = (FRAMING_BYTES, 0);
    kafka::encode_headers(&record.event, |key, value| {
        size += prefixed(key.len()) + prefixed(value.len());
        count += 1;
        headers = headers.take().map(|headers| headers.insert(Header { key, value: Some(value) }));
    });
    size += varint_len(count)
        + prefixed(record.key.as_ref().map_or(0, Bytes::len))
        + prefixed(record.event.data().map_or(0, Bytes::len));
    let (key, value) = (record.key.clone(), record.event.data().cloned());
    Encoded { key, value, headers: headers.unwrap_or_default(), size }
}

/// A record and the memory that it takes.
pub(crate) fn decode(message: &Message<'_>) -> (Record, usize) {
    let headers = message.headers();
    let named = headers.iter().map(|(name, value)| (name.as_ref(), *value));
    let event = kafka::decode(named, message.value()).map_err(|error| {
        let copy = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
        let headers =
            headers.iter().map(|(name, value)| (name.to_string(), copy(*value))).collect();
        Box::new(NoEvent { cause: error.to_string(), value: copy(message.value()), headers })
    });
    let key = message.key().map(Bytes::copy_from_slice);
    let size = HOLDING_BYTES
        + key.as_ref().map_or(0, Bytes::len)
        + event.as_ref().map_or_else(|junk| held_by(junk), |event| event.size());
    (Record { offset: message.offset(), timestamp: message.timestamp(), key, event }, size)
}

fn held_by(junk: &NoEvent) -> usize {
    let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
    let headers = junk.headers.iter().map(|it| size_of_val(it) + it.0.len() + length(&it.1));
    junk.cause.len() + length(&junk.value) + headers.sum::<usize>()
}

fn prefixed(length: usize) -> usize {
    varint_len(length) + length
}

/// Kafka's varints hold seven bits a byte, and one bit is the sign.
fn varint_len(value: usize) -> usize {
    (usize::BITS - value.leading_zeros() + 1).div_ceil(7) as usize
}
