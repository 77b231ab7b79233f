//! From a request or a response to its events.

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::passed::PassedHeaders;
use super::{ATTRIBUTE_PREFIX, HeaderEncoding, Mode};
use crate::attributes::{DATA_CONTENT_TYPE, canonical_name, utf8_value, validate};
use crate::event::FIELD_PREFIX;
use crate::limits::{MAX_ATTRIBUTES, MAX_BATCH_HEADER_BYTES};
use crate::{Event, EventBuilder, FieldKind, InvalidEvent, json};

pub fn mode(headers: &HeaderMap) -> Mode {
    Mode::of(content_type(headers))
}

/// Whether the message presents itself as a CloudEvent, valid or not.
pub fn claims_event(headers: &HeaderMap) -> bool {
    headers.contains_key("ce-specversion") || mode(headers) != Mode::Binary
}

/// Reads the events of a message in any mode. Their data shares `body` where it can.
pub fn decode(
    headers: &HeaderMap,
    body: Bytes,
    encoding: HeaderEncoding,
) -> Result<Vec<Event>, InvalidEvent> {
    let content_type = content_type(headers);
    match Mode::of(content_type) {
        Mode::Binary => Ok(vec![decode_binary(headers, body, encoding)?]),
        Mode::Structured => {
            json::check_format(content_type)?;
            Ok(vec![json::decode_with(&json::as_utf8(&body)?, &passed_fields(headers)?)?])
        }
        Mode::Batch => {
            json::check_format(content_type)?;
            decode_batch(&json::as_utf8(&body)?, &passed_fields(headers)?)
        }
    }
}

fn content_type(headers: &HeaderMap) -> &[u8] {
    headers.get(CONTENT_TYPE).map_or(b"", |value| value.as_bytes())
}

fn decode_binary(
    headers: &HeaderMap,
    body: Bytes,
    encoding: HeaderEncoding,
) -> Result<Event, InvalidEvent> {
    let room = headers.iter().map(|(name, value)| FIELD_PREFIX + name.as_str().len() + value.len());
    let mut builder = EventBuilder::with_capacity(room.sum());
    let mut passed = PassedHeaders::default();
    for (header, value) in headers {
        let value = value.as_bytes();
        if let Some(name) = header.as_str().strip_prefix(ATTRIBUTE_PREFIX) {
            push_attribute(&mut builder, name, value, encoding)?;
        } else if header != CONTENT_TYPE {
            passed.offer(&mut builder, header.as_str(), value)?;
        } else if !value.is_empty() {
            builder.attribute(DATA_CONTENT_TYPE, utf8_value(DATA_CONTENT_TYPE, value)?);
        }
    }
    let event = builder.data((!body.is_empty()).then_some(body)).build();
    validate(&event, MAX_ATTRIBUTES)?;
    Ok(event)
}

fn push_attribute(
    builder: &mut EventBuilder,
    name: &str,
    header: &[u8],
    encoding: HeaderEncoding,
) -> Result<(), InvalidEvent> {
    if name == DATA_CONTENT_TYPE {
        let problem = "belongs in the Content-Type header, not in ce-datacontenttype";
        return Err(InvalidEvent::attribute(name, problem));
    }
    let name = canonical_name(name)?;
    let value = encoding.decode(&name, header)?;
    builder.attribute(&name, &value);
    if encoding.needs_wire_form(&value, header) {
        builder.push(FieldKind::WireForm, &name, header);
    }
    Ok(())
}

/// What every event of a structured message takes from its headers.
fn passed_fields(headers: &HeaderMap) -> Result<Event, InvalidEvent> {
    let mut builder = EventBuilder::default();
    let mut passed = PassedHeaders::default();
    for (name, value) in headers {
        passed.offer(&mut builder, name.as_str(), value.as_bytes())?;
    }
    Ok(builder.build())
}

fn decode_batch(body: &Bytes, passed: &Event) -> Result<Vec<Event>, InvalidEvent> {
    let members = json::split_batch(body)?;
    if members.len() * passed.size() > MAX_BATCH_HEADER_BYTES {
        return Err(InvalidEvent::new(format!(
            "copying the passed headers to {} events would take more than \
             {MAX_BATCH_HEADER_BYTES} bytes: send smaller batches",
            members.len()
        )));
    }
    let decode = |(index, member)| json::decode_with(member, passed).map_err(|e| e.at_index(index));
    members.iter().enumerate().map(decode).collect()
}
