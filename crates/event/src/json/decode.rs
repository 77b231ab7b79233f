//! From a JSON envelope to an event.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;

use super::envelope::{Text, split_event};
use super::{DATA, DATA_BASE64, as_utf8, is_json_media_type};
use crate::attributes::{
    DATA_CONTENT_ENCODING, DATA_CONTENT_TYPE, SPEC_VERSION, VERSION_0_3, canonical_name, checked,
    not_utf8, unexpected,
};
use crate::error::quoted;
use crate::limits::MAX_ATTRIBUTES;
use crate::media_type::foreign_format;
use crate::{Event, EventBuilder, InvalidEvent, is_attribute_name};

const NULL: &str = "null";
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// What the value of an extension may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extensions {
    /// A string, a boolean or a 32-bit integer. `null` is absent.
    Typed,
    /// Any other value too, as its JSON text. `null` is absent.
    AnyValue,
    /// The same, and `null` is the text `null`, as Knative's Kafka broker has it.
    AnyValueOrNull,
}

/// Reads one structured event. Its data shares `json` unless it was escaped or in base64.
pub fn decode(json: Bytes) -> Result<Event, InvalidEvent> {
    decode_with(&as_utf8(&json)?, &EventBuilder::default().build(), Extensions::Typed)
}

/// Refuses a structured content type that names a format other than JSON.
pub(crate) fn check_format(content_type: &[u8]) -> Result<(), InvalidEvent> {
    match foreign_format(&String::from_utf8_lossy(content_type)) {
        Some(format) => Err(InvalidEvent::new(format!(
            "the event format {} is not supported: use JSON or binary mode",
            quoted(format)
        ))),
        None => Ok(()),
    }
}

/// Reads an event that also gets the fields of `transport`.
pub(crate) fn decode_with(
    json: &Bytes,
    transport: &Event,
    extensions: Extensions,
) -> Result<Event, InvalidEvent> {
    let mut builder = transport.edit(|_, _| true);
    let mut payload = Payload::default();
    for (name, raw) in split_event(json)? {
        match &*name {
            DATA => payload.data = Some(raw),
            name if raw == NULL && !extensions.keeps_null(name) => {}
            // Go writes a time that is not set so, and reads both as absent.
            "time" | DATA_CONTENT_TYPE if raw == r#""""# => {}
            DATA_BASE64 => payload.data_base64 = Some(raw),
            name => {
                let name = canonical_name(name)?;
                let value = attribute_value(&name, raw, extensions)?;
                builder.attribute(&name, &value);
                payload.observe(&name, value);
            }
        }
    }
    payload.data.take_if(|raw| *raw == NULL && payload.data_base64.is_some());
    if payload.is_untyped_json() {
        builder.attribute(DATA_CONTENT_TYPE, "application/json");
    }
    // A bad attribute is reported first, since it may be why the data looks wrong.
    let data = payload.bytes(json);
    let event = builder.data(data.clone().unwrap_or_default()).build();
    let event = checked(event, MAX_ATTRIBUTES)?;
    data.map(|_| event)
}

impl Extensions {
    fn keeps_null(self, name: &str) -> bool {
        self == Self::AnyValueOrNull
            && is_attribute_name(name)
            && !is_context_attribute(name)
            && !matches!(name, "schemaurl" | DATA_CONTENT_ENCODING)
    }
}

fn is_context_attribute(name: &str) -> bool {
    matches!(
        name,
        SPEC_VERSION
            | DATA_CONTENT_TYPE
            | "id"
            | "source"
            | "type"
            | "subject"
            | "time"
            | "dataschema"
    )
}

/// The attribute's canonical string.
fn attribute_value<'a>(
    name: &str,
    raw: &'a str,
    extensions: Extensions,
) -> Result<Cow<'a, str>, InvalidEvent> {
    if raw.starts_with('"') {
        return string(raw).ok_or_else(|| not_utf8(name));
    }
    if is_context_attribute(name) {
        return Err(unexpected(name, "a string", raw));
    }
    match raw.parse::<i32>() {
        Ok(integer) => Ok(Cow::Owned(integer.to_string())),
        Err(_) if matches!(raw, "true" | "false") || extensions != Extensions::Typed => {
            Ok(Cow::Borrowed(raw))
        }
        Err(_) => Err(unexpected(name, "a string, a boolean or a 32-bit integer", raw)),
    }
}

/// `raw` is valid JSON, so a string without escapes is its own text.
fn string(raw: &str) -> Option<Cow<'_, str>> {
    if let Some(text) = raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
        && !text.contains('\\')
    {
        return Some(Cow::Borrowed(text));
    }
    serde_json::from_str(raw).ok().map(|Text(text)| text)
}

/// The members that hold the data, and the attributes that say how to read them.
#[derive(Default)]
struct Payload<'a> {
    data: Option<&'a str>,
    data_base64: Option<&'a str>,
    content_type: Option<Cow<'a, str>>,
    is_version_0_3: bool,
    has_base64_encoding: bool,
}

impl<'a> Payload<'a> {
    fn observe(&mut self, name: &str, value: Cow<'a, str>) {
        match name {
            SPEC_VERSION => self.is_version_0_3 = value == VERSION_0_3,
            DATA_CONTENT_ENCODING => {
                self.has_base64_encoding = value.eq_ignore_ascii_case("base64")
            }
            DATA_CONTENT_TYPE => self.content_type = Some(value),
            _ => {}
        }
    }

    /// Version 0.3 has no `data_base64`: an attribute marks `data` as encoded.
    fn data_is_base64(&self) -> bool {
        self.is_version_0_3 && self.has_base64_encoding
    }

    /// The format implies a type for such data, which other modes have to state.
    fn is_untyped_json(&self) -> bool {
        self.data.is_some() && self.content_type.is_none() && !self.data_is_base64()
    }

    fn bytes(&self, json: &Bytes) -> Result<Option<Bytes>, InvalidEvent> {
        let is_json =
            !self.data_is_base64() && self.content_type.as_deref().is_none_or(is_json_media_type);
        match (self.data, self.data_base64) {
            (Some(_), Some(_)) => Err(InvalidEvent::new("data and data_base64 exclude each other")),
            (Some(raw), None) if is_json => Ok(Some(json.slice_ref(raw.as_bytes()))),
            (None | Some(NULL), None) => Ok(None),
            (None, Some(raw)) => from_base64(DATA_BASE64, raw).map(Some),
            (Some(raw), None) if self.data_is_base64() => from_base64(DATA, raw).map(Some),
            (Some(raw), None) => match string(raw) {
                Some(Cow::Borrowed(text)) => Ok(Some(json.slice_ref(text.as_bytes()))),
                Some(Cow::Owned(text)) => Ok(Some(text.into())),
                None => Err(InvalidEvent::new(
                    "data must be a Unicode string, since datacontenttype is not a JSON type",
                )),
            },
        }
    }
}

fn from_base64(member: &str, raw: &str) -> Result<Bytes, InvalidEvent> {
    let text = string(raw)
        .ok_or_else(|| InvalidEvent::new(format!("{member} must be a base64 string")))?;
    // MIME encoders break lines.
    let unbroken = || text.split_ascii_whitespace().collect::<String>();
    (BASE64.decode(&*text).or_else(|_| BASE64.decode(unbroken())))
        .map(Bytes::from)
        .map_err(|error| InvalidEvent::new(format!("{member} is not valid base64: {error}")))
}
