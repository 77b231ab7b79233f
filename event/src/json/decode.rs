//! From a JSON envelope to an event.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;

use super::envelope::{Text, split_event};
use super::{DATA, DATA_BASE64, as_utf8, is_json_media_type};
use crate::attributes::{
    DATA_CONTENT_ENCODING, DATA_CONTENT_TYPE, SPEC_VERSION, VERSION_0_3, canonical_name, not_utf8,
    validate,
};
use crate::error::quoted;
use crate::limits::MAX_ATTRIBUTES;
use crate::media_type::foreign_format;
use crate::{Event, EventBuilder, InvalidEvent};

const NULL: &str = "null";
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Reads one structured event. Its data shares `json` unless it was escaped or in base64.
pub fn decode(json: Bytes) -> Result<Event, InvalidEvent> {
    decode_with(&as_utf8(&json)?, &EventBuilder::default().build())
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
pub(crate) fn decode_with(json: &Bytes, transport: &Event) -> Result<Event, InvalidEvent> {
    let mut builder = transport.edit(|_, _| true);
    let mut payload = Payload::default();
    for (name, raw) in split_event(json)? {
        match &*name {
            DATA => set_once(&mut payload.data, DATA, raw)?,
            _ if raw == NULL => {}
            DATA_BASE64 => set_once(&mut payload.data_base64, DATA_BASE64, raw)?,
            name => {
                let name = canonical_name(name)?;
                let value = attribute_value(&name, raw)?;
                builder.attribute(&name, &value);
                payload.observe(&name, value);
            }
        }
    }
    if payload.is_untyped_json() {
        builder.attribute(DATA_CONTENT_TYPE, "application/json");
    }
    // A bad attribute is reported first, since it may be why the data looks wrong.
    let data = payload.bytes(json);
    let event = builder.data(data.clone().unwrap_or_default()).build();
    validate(&event, MAX_ATTRIBUTES)?;
    data.map(|_| event)
}

fn set_once<'a>(slot: &mut Option<&'a str>, name: &str, raw: &'a str) -> Result<(), InvalidEvent> {
    match slot.replace(raw) {
        Some(_) => Err(InvalidEvent::new(format!("{name} is given more than once"))),
        None => Ok(()),
    }
}

/// The attribute's canonical string.
fn attribute_value<'a>(name: &str, raw: &'a str) -> Result<Cow<'a, str>, InvalidEvent> {
    if raw.starts_with('"') {
        return string(raw).ok_or_else(|| not_utf8(name));
    }
    let expected = match (name, raw) {
        (
            SPEC_VERSION | DATA_CONTENT_TYPE | "id" | "source" | "type" | "subject" | "time"
            | "dataschema",
            _,
        ) => "a string",
        (_, "true" | "false") => return Ok(Cow::Borrowed(raw)),
        _ => match raw.parse::<i32>() {
            Ok(integer) => return Ok(Cow::Owned(integer.to_string())),
            Err(_) => "a string, a boolean or a 32-bit integer",
        },
    };
    Err(InvalidEvent::attribute(name, format_args!("must be {expected}, not {}", quoted(raw))))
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
    has_content_encoding: bool,
}

impl<'a> Payload<'a> {
    fn observe(&mut self, name: &str, value: Cow<'a, str>) {
        match name {
            SPEC_VERSION => self.is_version_0_3 = value == VERSION_0_3,
            DATA_CONTENT_ENCODING => self.has_content_encoding = true,
            DATA_CONTENT_TYPE => self.content_type = Some(value),
            _ => {}
        }
    }

    /// Version 0.3 has no `data_base64`: an attribute marks `data` as encoded.
    fn data_is_base64(&self) -> bool {
        self.is_version_0_3 && self.has_content_encoding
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
    BASE64
        .decode(&*text)
        .map(Bytes::from)
        .map_err(|error| InvalidEvent::new(format!("{member} is not valid base64: {error}")))
}
