//! From a request or a response to its events.

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::passed::PassedHeaders;
use super::{ATTRIBUTE_PREFIX, HeaderEncoding, Mode};
use crate::attributes::{DATA_CONTENT_TYPE, canonical_name, checked, header_text, push_raw};
use crate::error::quoted;
use crate::event::FIELD_PREFIX;
use crate::json::Extensions;
use crate::limits::{MAX_ATTRIBUTES, MAX_BATCH_HEADER_BYTES};
use crate::media_type::is_same_type;
use crate::{Event, EventBuilder, FieldKind, InvalidEvent, json};

pub fn mode(headers: &HeaderMap) -> Mode {
    Mode::of(content_type(headers))
}

/// Whether the message presents itself as a CloudEvent, valid or not.
pub fn claims_event(headers: &HeaderMap) -> bool {
    headers.contains_key("ce-specversion") || mode(headers) != Mode::Binary
}

/// Whether [`claims_event`] may hold for a message because of this header.
pub fn is_mark_of_event(name: &str, value: &[u8]) -> bool {
    name.eq_ignore_ascii_case("ce-specversion")
        || (name.eq_ignore_ascii_case("content-type") && Mode::of(value) != Mode::Binary)
}

/// Reads the events of a message in any mode. Their data shares `body` where it can.
pub fn decode(
    headers: &HeaderMap,
    body: Bytes,
    encoding: HeaderEncoding,
) -> Result<Vec<Event>, InvalidEvent> {
    decode_with(headers, body, encoding, Extensions::Typed)
}

/// As [`decode`], with a choice of what extensions may be in JSON.
pub fn decode_with(
    headers: &HeaderMap,
    body: Bytes,
    encoding: HeaderEncoding,
    extensions: Extensions,
) -> Result<Vec<Event>, InvalidEvent> {
    let content_type = content_type(headers);
    let mode = Mode::of(content_type);
    if mode == Mode::Binary {
        return Ok(vec![decode_binary(headers, body, encoding)?]);
    }
    json::check_format(content_type)?;
    let (body, passed) = (json::as_utf8(&body)?, passed_fields(headers)?);
    if mode == Mode::Batch {
        return decode_batch(&body, &passed, extensions);
    }
    Ok(vec![json::decode_with(&body, &passed, extensions)?])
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
            match name {
                DATA_CONTENT_TYPE => push_stated_type(&mut builder, value, content_type(headers))?,
                _ => push_attribute(&mut builder, name, value, encoding)?,
            }
        } else if header != CONTENT_TYPE {
            passed.offer(&mut builder, header.as_str(), value)?;
        } else if !value.is_empty() {
            push_raw(&mut builder, DATA_CONTENT_TYPE, value);
        }
    }
    checked(builder.data((!body.is_empty()).then_some(body)).build(), MAX_ATTRIBUTES)
}

/// `ce-datacontenttype` stands in for a Content-Type that is missing, and must not contradict one.
fn push_stated_type(
    builder: &mut EventBuilder,
    stated: &[u8],
    content_type: &[u8],
) -> Result<(), InvalidEvent> {
    let (text, content_type) = (header_text(stated), header_text(content_type));
    if text.is_empty() || is_same_type(&text, &content_type) {
        return Ok(());
    }
    if content_type.is_empty() {
        push_raw(builder, DATA_CONTENT_TYPE, stated);
        return Ok(());
    }
    let (text, content_type) = (quoted(&text), quoted(&content_type));
    let problem =
        format_args!("is {text} in ce-datacontenttype but {content_type} in Content-Type");
    Err(InvalidEvent::attribute(DATA_CONTENT_TYPE, problem))
}

fn push_attribute(
    builder: &mut EventBuilder,
    name: &str,
    header: &[u8],
    encoding: HeaderEncoding,
) -> Result<(), InvalidEvent> {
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

fn decode_batch(
    body: &Bytes,
    passed: &Event,
    extensions: Extensions,
) -> Result<Vec<Event>, InvalidEvent> {
    let members = json::split_batch(body)?;
    if members.len() * passed.size() > MAX_BATCH_HEADER_BYTES {
        return Err(InvalidEvent::new(format!(
            "copying the passed headers to {} events would take more than \
             {MAX_BATCH_HEADER_BYTES} bytes: send smaller batches",
            members.len()
        )));
    }
    let decode = |(index, member)| {
        json::decode_with(member, passed, extensions).map_err(|e| e.at_index(index))
    };
    members.iter().enumerate().map(decode).collect()
}
