//! The rules that attributes meet, whichever way they arrive. They take what the Go or the Java
//! SDK takes, which is much that the specification forbids.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::error::quoted;
use crate::{Event, EventBuilder, FieldKind, InvalidEvent, timestamp, uri};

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

/// The bytes as UTF-8 or else as Latin-1, in which Python and JavaScript send headers.
pub(crate) fn header_text(header: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(header) {
        Ok(text) => Cow::Borrowed(text),
        Err(_) => Cow::Owned(header.iter().copied().map(char::from).collect()),
    }
}

/// Adds an attribute that no encoding applies to, and its bytes if they are not its UTF-8.
pub(crate) fn push_raw(builder: &mut EventBuilder, name: &str, header: &[u8]) {
    let text = header_text(header);
    builder.attribute(name, &text);
    if matches!(text, Cow::Owned(_)) {
        builder.push(FieldKind::WireForm, name, header);
    }
}

pub(crate) fn not_utf8(name: &str) -> InvalidEvent {
    InvalidEvent::attribute(name, "is not valid UTF-8")
}

pub(crate) fn too_many(limit: usize) -> InvalidEvent {
    InvalidEvent::new(format!("the event has more than {limit} attributes"))
}

#[inline]
pub(crate) fn is_header_value(value: &[u8]) -> bool {
    // A fold, where `all` would stop early, lets the compiler check many bytes at a time.
    value
        .iter()
        .fold(true, |fits, &byte| fits & ((byte >= b' ') & (byte != 0x7f) | (byte == b'\t')))
}

/// Tabs and line breaks do not count: senders put them in subjects.
pub(crate) fn has_control_character(value: &str) -> bool {
    let is_printable_ascii =
        value.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    !is_printable_ascii && value.chars().any(|c| c.is_control() && !matches!(c, '\t' | '\n' | '\r'))
}

/// The event, if it is valid once only the last of each repeated attribute is left.
pub(crate) fn checked(event: Event, max_attributes: usize) -> Result<Event, InvalidEvent> {
    if validate(&event, max_attributes).is_ok() {
        return Ok(event);
    }
    let event = without_repeats(&event);
    validate(&event, max_attributes).map(|()| event)
}

fn without_repeats(event: &Event) -> Event {
    let fields = || event.all_fields().enumerate();
    let last: HashMap<_, _> = fields().map(|(at, (kind, name, _))| ((kind, name), at)).collect();
    let mut builder = EventBuilder::with_capacity(event.packed_fields().len());
    for (at, (kind, name, value)) in fields() {
        let may_be_list = kind == FieldKind::Header && name != "traceparent";
        if may_be_list || last[&(kind, name)] == at {
            builder.push(kind, name, value);
        }
    }
    builder.data(event.data().cloned()).build()
}

/// Checks an event whose attribute names are already known to be legal.
pub(crate) fn validate(event: &Event, max_attributes: usize) -> Result<(), InvalidEvent> {
    check_version(event)?;
    let mut required = 0;
    let mut seen = 0;
    for (index, (name, value)) in event.attributes().enumerate() {
        if index == max_attributes {
            return Err(too_many(max_attributes));
        }
        let bit = name_bit(name);
        if seen & bit != 0 && event.attributes().take(index).any(|(earlier, _)| earlier == name) {
            return Err(InvalidEvent::attribute(name, "is given more than once"));
        }
        seen |= bit;
        required += usize::from(REQUIRED.contains(&name));
        check_value(name, value)?;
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

fn check_version(event: &Event) -> Result<(), InvalidEvent> {
    match event.attribute(SPEC_VERSION) {
        Some(VERSION_1_0 | VERSION_0_3) => Ok(()),
        Some(other) => Err(InvalidEvent::attribute(
            SPEC_VERSION,
            format_args!("must be 1.0 or 0.3, not {}", quoted(other)),
        )),
        None => Err(InvalidEvent::attribute(SPEC_VERSION, "is missing")),
    }
}

fn check_value(name: &str, value: &str) -> Result<(), InvalidEvent> {
    let expected = match name {
        "id" | "source" | "type" if value.is_empty() => return Err(empty(name)),
        "source" if !uri::is_readable(value) => "a URI reference",
        "time" if !timestamp::is_readable(value) => timestamp::EXPECTED,
        // It is sent as Content-Type, which has no escapes.
        DATA_CONTENT_TYPE if !is_header_value(value.as_bytes()) => "a media type",
        _ => return Ok(()),
    };
    Err(unexpected(name, expected, value))
}

pub(crate) fn empty(name: &str) -> InvalidEvent {
    InvalidEvent::attribute(name, "must not be empty")
}

pub(crate) fn unexpected(name: &str, expected: &str, value: &str) -> InvalidEvent {
    InvalidEvent::attribute(name, format_args!("must be {expected}, not {}", quoted(value)))
}
