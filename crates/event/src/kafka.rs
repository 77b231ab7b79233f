//! The Kafka binding. Records are written in binary mode and read in either mode.
//!
//! Attributes are `ce_` headers and `content-type`, in plain UTF-8. Passed headers keep their
//! names, so other consumers can follow a trace. The other fields are `switchyard-` headers.

use std::borrow::Cow;

use bytes::Bytes;

use crate::attributes::{DATA_CONTENT_TYPE, canonical_name, checked, push_raw};
use crate::http::passed::is_passed;
use crate::json::Extensions;
use crate::limits::MAX_STORED_ATTRIBUTES;
use crate::media_type::Mode;
use crate::{Event, EventBuilder, FieldKind, InvalidEvent, json};

const CONTENT_TYPE: &str = "content-type";
const ATTRIBUTE_PREFIX: &str = "ce_";
const WIRE_FORM_PREFIX: &str = "switchyard-wire-";
const NOTE_PREFIX: &str = "switchyard-note-";

/// Fields of one record that are not attributes.
const MAX_OTHER_FIELDS: usize = MAX_STORED_ATTRIBUTES;

/// Room for the fields of an ordinary event.
const USUAL_FIELD_BYTES: usize = 384;

/// Gives each of the record's headers to `write`. Its value is [`Event::data`].
pub fn encode_headers(event: &Event, mut write: impl FnMut(&str, &[u8])) {
    let mut key = String::with_capacity(32);
    for (kind, name, value) in event.all_fields() {
        let (prefix, name) = match kind {
            // A CloudEvents type in `content-type` would make the data pass for the event.
            FieldKind::Attribute
                if name == DATA_CONTENT_TYPE && Mode::of(value) == Mode::Binary =>
            {
                ("", CONTENT_TYPE)
            }
            FieldKind::Attribute => (ATTRIBUTE_PREFIX, name),
            FieldKind::WireForm => (WIRE_FORM_PREFIX, name),
            FieldKind::Header => ("", name),
            FieldKind::Note => (NOTE_PREFIX, name),
        };
        key.clear();
        key.extend([prefix, name]);
        write(&key, value);
    }
}

/// Reads a record, copying what it keeps. A header with no value counts as absent, and of
/// repeated ones the last counts.
pub fn decode<'a>(
    headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
    value: Option<&[u8]>,
) -> Result<Event, InvalidEvent> {
    let mut record = Record::default();
    let mut builder = EventBuilder::with_capacity(USUAL_FIELD_BYTES);
    for (key, value) in headers {
        if let Some(value) = value {
            record.read_header(&mut builder, &lower_case(key), value)?;
        }
    }
    let content_type = record.content_type.unwrap_or_default();
    match Mode::of(content_type) {
        Mode::Binary => record.into_binary(builder, value),
        Mode::Structured => {
            json::check_format(content_type)?;
            let transport = builder.build().edit(|kind, _| kind != FieldKind::Attribute).build();
            let value = Bytes::copy_from_slice(value.unwrap_or_default());
            json::decode_with(&value, &transport, Extensions::AnyValue)
        }
        Mode::Batch => Err(InvalidEvent::new("a Kafka record cannot hold a batch")),
    }
}

/// What the headers have said so far, beyond the fields they added.
#[derive(Default)]
struct Record<'a> {
    content_type: Option<&'a [u8]>,
    /// `ce_datacontenttype`, which some producers write beside `content-type`.
    data_content_type: Option<&'a [u8]>,
    /// Matters only in binary mode, which a later header may yet rule out.
    bad_attribute: Option<InvalidEvent>,
    other_fields: usize,
}

impl<'a> Record<'a> {
    fn read_header(
        &mut self,
        builder: &mut EventBuilder,
        key: &str,
        value: &'a [u8],
    ) -> Result<(), InvalidEvent> {
        if key == CONTENT_TYPE {
            self.content_type = Some(value).filter(|value| !value.is_empty());
        } else if let Some(name) = key.strip_prefix(ATTRIBUTE_PREFIX) {
            if name == DATA_CONTENT_TYPE {
                self.data_content_type = Some(value).filter(|value| !value.is_empty());
            } else if let Err(error) = canonical_name(name).map(|it| push_raw(builder, &it, value))
            {
                self.bad_attribute.get_or_insert(error);
            }
        } else if let Some((kind, name)) = other_field(key) {
            self.other_fields += 1;
            if self.other_fields > MAX_OTHER_FIELDS {
                return Err(InvalidEvent::new(format!(
                    "the record has more than {MAX_OTHER_FIELDS} headers to keep beside attributes"
                )));
            }
            builder.push(kind, name, value);
        }
        Ok(())
    }

    fn into_binary(
        self,
        mut builder: EventBuilder,
        value: Option<&[u8]>,
    ) -> Result<Event, InvalidEvent> {
        if let Some(error) = self.bad_attribute {
            return Err(error);
        }
        if let Some(content_type) = self.content_type.or(self.data_content_type) {
            push_raw(&mut builder, DATA_CONTENT_TYPE, content_type);
        }
        checked(builder.data(value.map(Bytes::copy_from_slice)).build(), MAX_STORED_ATTRIBUTES)
    }
}

fn other_field(key: &str) -> Option<(FieldKind, &str)> {
    if is_passed(key) {
        return Some((FieldKind::Header, key));
    }
    let prefixes = [(FieldKind::WireForm, WIRE_FORM_PREFIX), (FieldKind::Note, NOTE_PREFIX)];
    prefixes.into_iter().find_map(|(kind, prefix)| Some((kind, key.strip_prefix(prefix)?)))
}

fn lower_case(key: &str) -> Cow<'_, str> {
    if key.bytes().any(|byte| byte.is_ascii_uppercase()) {
        Cow::Owned(key.to_ascii_lowercase())
    } else {
        Cow::Borrowed(key)
    }
}
