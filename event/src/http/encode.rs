//! From events to the headers and body of a message.
//!
//! Nothing here fails. A field that HTTP cannot carry is left out, and the decoders admit none.

use bytes::Bytes;

use super::{ATTRIBUTE_PREFIX, Earlier, HeaderEncoding, Headers, Mode};
use crate::attributes::DATA_CONTENT_TYPE;
use crate::{Event, FieldKind, json};

const CONTENT_TYPE: &str = "content-type";

/// Writes the event's headers and returns the body, which shares the event's buffer.
///
/// An event whose data is itself a structured CloudEvent goes out in structured mode: in binary
/// mode the receiver would take the data for the event.
pub fn encode_binary(event: &Event, encoding: HeaderEncoding, headers: &mut impl Headers) -> Bytes {
    let content_type = event.field(FieldKind::Attribute, DATA_CONTENT_TYPE);
    if content_type.is_some_and(|content_type| Mode::of(content_type) != Mode::Binary) {
        return encode_structured(event, headers);
    }
    let mut has_wire_forms = false;
    for (kind, name, value) in event.all_fields() {
        match kind {
            FieldKind::Attribute if name == DATA_CONTENT_TYPE => headers.set(CONTENT_TYPE, value),
            FieldKind::Attribute => {
                let escaped = encoding.escape(value);
                set_attribute(headers, name, escaped.as_ref().map_or(value, String::as_bytes));
            }
            FieldKind::Header => pass_on(headers, name, value),
            FieldKind::WireForm => has_wire_forms = true,
            FieldKind::Note => {}
        }
    }
    if has_wire_forms && encoding == HeaderEncoding::Lenient {
        restore_wire_forms(event, headers);
    }
    event.data().cloned().unwrap_or_default()
}

pub fn encode_structured(event: &Event, headers: &mut impl Headers) -> Bytes {
    headers.set(CONTENT_TYPE, b"application/cloudevents+json");
    for (name, value) in event.fields(FieldKind::Header) {
        pass_on(headers, name, value);
    }
    json::encode(event).into()
}

/// Passes on only the headers that all the events have in common.
pub fn encode_batch(events: &[Event], headers: &mut impl Headers) -> Bytes {
    headers.set(CONTENT_TYPE, b"application/cloudevents-batch+json");
    if let Some((first, others)) = events.split_first() {
        for field @ (name, value) in first.fields(FieldKind::Header) {
            if others.iter().all(|other| other.fields(FieldKind::Header).any(|own| own == field)) {
                pass_on(headers, name, value);
            }
        }
    }
    json::encode_batch(events).into()
}

fn restore_wire_forms(event: &Event, headers: &mut impl Headers) {
    for (name, header) in event.fields(FieldKind::WireForm) {
        // The attribute may have been replaced or removed since.
        let value = HeaderEncoding::Lenient.decode(name, header);
        if value.is_ok_and(|value| event.attribute(name) == Some(&value)) {
            set_attribute(headers, name, header);
        }
    }
}

fn set_attribute(headers: &mut impl Headers, name: &str, value: &[u8]) {
    headers.put([ATTRIBUTE_PREFIX, name], value, Earlier::Replaced);
}

fn pass_on(headers: &mut impl Headers, name: &str, value: &[u8]) {
    headers.put(["", name], value, Earlier::Kept);
}
