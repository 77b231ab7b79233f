//! The events in binary mode, in structured mode, or as a batch.

use bytes::Bytes;
use switchyard_event::http::{HeaderLines, encode_batch, encode_binary, encode_structured};

use super::Message;
use crate::attempt::Leg;

pub(super) fn encode(message: &Message<'_>, headers: &mut HeaderLines) -> Bytes {
    let is_batch = message.attempt.leg == Leg::Subscriber && message.delivery.batching.is_some();
    match message.events().next().filter(|_| !is_batch) {
        None => encode_batch(&Vec::from_iter(message.events()), headers),
        Some(event) if message.delivery.structured => encode_structured(event, headers),
        Some(event) => encode_binary(event, message.services.header_encoding, headers),
    }
}
