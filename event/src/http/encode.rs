//! From events to the headers and body of a message.
//!
//! Nothing here fails. A field that HTTP cannot carry is left out, and the decoders admit none.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{ATTRIBUTE_PREFIX, HeaderEncoding, Mode};
use crate::attributes::DATA_CONTENT_TYPE;
use crate::{Event, FieldKind, json};

const STRUCTURED: HeaderValue = HeaderValue::from_static("application/cloudevents+json");
const BATCH: HeaderValue = HeaderValue::from_static("application/cloudevents-batch+json");

/// Writes the event's headers and returns the body, both sharing the event's buffers.
///
/// An event whose data is itself a structured CloudEvent goes out in structured mode: in binary
/// mode the receiver would take the data for the event.
pub fn encode_binary(event: &Event, encoding: HeaderEncoding, headers: &mut HeaderMap) -> Bytes {
    let content_type = event.field(FieldKind::Attribute, DATA_CONTENT_TYPE);
    if content_type.is_some_and(|content_type| Mode::of(content_type) != Mode::Binary) {
        return encode_structured(event, headers);
    }
    let mut has_wire_forms = false;
    for (kind, name, value) in event.all_fields() {
        match kind {
            FieldKind::Attribute if name == DATA_CONTENT_TYPE => {
                set(headers, Some(CONTENT_TYPE), shared(event, value));
            }
            FieldKind::Attribute => {
                let value =
                    encoding.escape(value).map_or_else(|| shared(event, value), Bytes::from);
                set(headers, attribute_header(name), value);
            }
            FieldKind::Header => pass_on(headers, name, shared(event, value)),
            FieldKind::WireForm => has_wire_forms = true,
            FieldKind::Note => {}
        }
    }
    if has_wire_forms && encoding == HeaderEncoding::Lenient {
        restore_wire_forms(event, headers);
    }
    event.data().cloned().unwrap_or_default()
}

pub fn encode_structured(event: &Event, headers: &mut HeaderMap) -> Bytes {
    let _ = headers.try_insert(CONTENT_TYPE, STRUCTURED);
    for (name, value) in event.fields(FieldKind::Header) {
        pass_on(headers, name, shared(event, value));
    }
    json::encode(event).into()
}

/// Passes on only the headers that all the events have in common.
pub fn encode_batch(events: &[Event], headers: &mut HeaderMap) -> Bytes {
    let _ = headers.try_insert(CONTENT_TYPE, BATCH);
    if let Some((first, others)) = events.split_first() {
        for field @ (name, value) in first.fields(FieldKind::Header) {
            if others.iter().all(|other| other.fields(FieldKind::Header).any(|own| own == field)) {
                pass_on(headers, name, shared(first, value));
            }
        }
    }
    json::encode_batch(events).into()
}

fn restore_wire_forms(event: &Event, headers: &mut HeaderMap) {
    for (name, header) in event.fields(FieldKind::WireForm) {
        // The attribute may have been replaced or removed since.
        let value = HeaderEncoding::Lenient.decode(name, header);
        if value.is_ok_and(|value| event.attribute(name) == Some(&value)) {
            set(headers, attribute_header(name), shared(event, header));
        }
    }
}

fn shared(event: &Event, value: &[u8]) -> Bytes {
    event.packed_fields().slice_ref(value)
}

fn set(headers: &mut HeaderMap, name: Option<HeaderName>, value: Bytes) {
    if let (Some(name), Ok(value)) = (name, HeaderValue::from_maybe_shared(value)) {
        let _ = headers.try_insert(name, value);
    }
}

fn pass_on(headers: &mut HeaderMap, name: &str, value: Bytes) {
    let name = match name {
        "traceparent" => Ok(const { HeaderName::from_static("traceparent") }),
        "x-request-id" => Ok(const { HeaderName::from_static("x-request-id") }),
        other => HeaderName::try_from(other),
    };
    if let (Ok(name), Ok(value)) = (name, HeaderValue::from_maybe_shared(value)) {
        let _ = headers.try_append(name, value);
    }
}

/// The common names cost no allocation.
fn attribute_header(attribute: &str) -> Option<HeaderName> {
    macro_rules! known {
        ($($name:literal),*) => {
            match attribute {
                $($name => Some(const { HeaderName::from_static(concat!("ce-", $name)) }),)*
                other => HeaderName::try_from([ATTRIBUTE_PREFIX, other].concat()).ok(),
            }
        };
    }
    known!(
        "specversion",
        "id",
        "source",
        "type",
        "subject",
        "time",
        "dataschema",
        "partitionkey",
        "traceparent",
        "knativearrivaltime",
        "knativebrokerttl",
        "knativekafkapartition",
        "knativekafkaoffset"
    )
}
