//! The specification's own rules for attribute values. What Switchyard makes itself keeps to them.

use iri_string::spec::UriSpec;
use iri_string::validate::{iri, iri_reference};

use crate::attributes::{
    DATA_CONTENT_ENCODING, DATA_CONTENT_TYPE, SPEC_VERSION, VERSION_0_3, empty,
    has_control_character, is_attribute_name, unexpected,
};
use crate::media_type::is_media_type;
use crate::{Event, InvalidEvent, timestamp};

/// Whether the specification lets an event of version 1.0 carry this attribute.
pub fn check_attribute(name: &str, value: &str) -> Result<(), InvalidEvent> {
    if !is_attribute_name(name) {
        return Err(InvalidEvent::attribute(name, "has an illegal name"));
    }
    check_value(false, name, value)
}

/// Whether the specification allows every value of a decoded event.
pub fn check_strictly(event: &Event) -> Result<(), InvalidEvent> {
    let legacy = event.attribute(SPEC_VERSION) == Some(VERSION_0_3);
    event.attributes().try_for_each(|(name, value)| check_value(legacy, name, value))
}

fn check_value(legacy: bool, name: &str, value: &str) -> Result<(), InvalidEvent> {
    let expected = match name {
        "id" | "source" | "type" | "subject" if value.is_empty() => return Err(empty(name)),
        "source" if iri_reference::<UriSpec>(value).is_err() => "a URI reference",
        "time" if !timestamp::is_rfc3339(value) => timestamp::EXPECTED,
        DATA_CONTENT_TYPE if !is_media_type(value) => "a media type",
        "dataschema" if !legacy && iri::<UriSpec>(value).is_err() => "an absolute URI",
        "schemaurl" if legacy && iri_reference::<UriSpec>(value).is_err() => "a URI reference",
        DATA_CONTENT_ENCODING if legacy && !value.eq_ignore_ascii_case("base64") => "base64",
        _ if has_control_character(value) => "free of control characters",
        _ => return Ok(()),
    };
    Err(unexpected(name, expected, value))
}
