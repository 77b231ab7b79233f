//! The rules that attributes meet, whichever way they arrive.

use std::borrow::Cow;

use iri_string::spec::UriSpec;
use iri_string::validate::{iri, iri_reference};

use crate::error::quoted;
use crate::media_type::is_media_type;
use crate::timestamp::is_rfc3339;
use crate::{Event, EventBuilder, InvalidEvent};

pub(crate) const DATA_CONTENT_TYPE: &str = "datacontenttype";
pub(crate) const DATA_CONTENT_ENCODING: &str = "datacontentencoding";
pub(crate) const SPEC_VERSION: &str = "specversion";
pub(crate) const VERSION_0_3: &str = "0.3";
const VERSION_1_0: &str = "1.0";
const REQUIRED: [&str; 3] = ["id", "source", "type"];

/// Whether an attribute can have this name: lower-case letters and digits, and not `data`.
pub fn is_attribute_name(name: &str) -> bool {
    (1..=EventBuilder::MAX_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        && name != "data"
}

/// Whether an event of version 1.0 could carry this attribute.
pub fn check_attribute(name: &str, value: &str) -> Result<(), InvalidEvent> {
    if !is_attribute_name(name) {
        return Err(InvalidEvent::attribute(name, "has an illegal name"));
    }
    check_value(VERSION_1_0, name, value)
}

/// The name in lower case, if that is a legal one.
pub(crate) fn canonical_name(name: &str) -> Result<Cow<'_, str>, InvalidEvent> {
    if is_attribute_name(name) {
        return Ok(Cow::Borrowed(name));
    }
    let lower = name.to_ascii_lowercase();
    if is_attribute_name(&lower) {
        return Ok(Cow::Owned(lower));
    }
    let problem = format!(
        "has an illegal name: use 1 to {} letters and digits, other than \"data\"",
        EventBuilder::MAX_NAME
    );
    Err(InvalidEvent::attribute(name, problem))
}

pub(crate) fn utf8_value<'a>(name: &str, value: &'a [u8]) -> Result<&'a str, InvalidEvent> {
    str::from_utf8(value).map_err(|_| not_utf8(name))
}

pub(crate) fn not_utf8(name: &str) -> InvalidEvent {
    InvalidEvent::attribute(name, "is not valid UTF-8")
}

pub(crate) fn repeated(name: &str) -> InvalidEvent {
    InvalidEvent::attribute(name, "is given more than once")
}

pub(crate) fn too_many(limit: usize) -> InvalidEvent {
    InvalidEvent::new(format!("the event has more than {limit} attributes"))
}

/// Tabs and line breaks are let through: senders put them in subjects, and encoders escape them.
pub(crate) fn has_control_character(value: &str) -> bool {
    let is_printable_ascii =
        value.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    !is_printable_ascii && value.chars().any(|c| c.is_control() && !matches!(c, '\t' | '\n' | '\r'))
}

/// Checks an event whose attribute names are already known to be legal.
pub(crate) fn validate(event: &Event, max_attributes: usize) -> Result<(), InvalidEvent> {
    let version = version_of(event)?;
    let mut required = 0;
    let mut seen = 0;
    for (index, (name, value)) in event.attributes().enumerate() {
        if index == max_attributes {
            return Err(too_many(max_attributes));
        }
        let bit = name_bit(name);
        if seen & bit != 0 && event.attributes().take(index).any(|(earlier, _)| earlier == name) {
            return Err(repeated(name));
        }
        seen |= bit;
        required += usize::from(REQUIRED.contains(&name));
        check_value(version, name, value)?;
    }
    if required < REQUIRED.len()
        && let Some(name) = REQUIRED.iter().find(|name| event.attribute(name).is_none())
    {
        return Err(InvalidEvent::attribute(name, "is missing"));
    }
    Ok(())
}

/// One of 64 bits, so that most names need no search for a duplicate.
fn name_bit(name: &str) -> u64 {
    1 << (name.bytes().fold(0, u8::wrapping_add) % 64)
}

fn version_of(event: &Event) -> Result<&str, InvalidEvent> {
    match event.attribute(SPEC_VERSION) {
        Some(version @ (VERSION_1_0 | VERSION_0_3)) => Ok(version),
        Some(other) => Err(InvalidEvent::attribute(
            SPEC_VERSION,
            format_args!("must be 1.0 or 0.3, not {}", quoted(other)),
        )),
        None => Err(InvalidEvent::attribute(SPEC_VERSION, "is missing")),
    }
}

fn check_value(version: &str, name: &str, value: &str) -> Result<(), InvalidEvent> {
    let legacy = version == VERSION_0_3;
    let expected = match name {
        "id" | "source" | "type" | "subject" if value.is_empty() => {
            return Err(InvalidEvent::attribute(name, "must not be empty"));
        }
        "source" if iri_reference::<UriSpec>(value).is_err() => "a URI reference",
        "time" if !is_rfc3339(value) => "an RFC 3339 timestamp such as 2030-01-31T08:00:00+01:00",
        DATA_CONTENT_TYPE if !is_media_type(value) => "a media type",
        "dataschema" if !legacy && iri::<UriSpec>(value).is_err() => "an absolute URI",
        "schemaurl" if legacy && iri_reference::<UriSpec>(value).is_err() => "a URI reference",
        DATA_CONTENT_ENCODING if legacy && !value.eq_ignore_ascii_case("base64") => "base64",
        _ if has_control_character(value) => "free of control characters",
        _ => return Ok(()),
    };
    Err(InvalidEvent::attribute(name, format_args!("must be {expected}, not {}", quoted(value))))
}
