//! Attribute values as `ce-` headers.
//!
//! The specification percent-encodes them, but the Go and Java SDKs, and so Knative, send and
//! expect them raw. The lenient encoding serves both: it escapes only what cannot travel raw.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use crate::InvalidEvent;
use crate::attributes::{has_control_character, header_text, not_utf8};

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeaderEncoding {
    /// Headers keep their bytes, and values are escaped only if they cannot travel raw.
    #[default]
    Lenient,
    /// Every value is unquoted and percent-decoded, and encoded again, as the specification says.
    Strict,
}

impl HeaderEncoding {
    /// The attribute that a header stands for.
    pub(super) fn decode<'a>(
        self,
        name: &str,
        header: &'a [u8],
    ) -> Result<Cow<'a, str>, InvalidEvent> {
        let received = match header_text(header) {
            Cow::Borrowed(utf8) => utf8,
            Cow::Owned(_) if self == Self::Strict => return Err(not_utf8(name)),
            latin1 => return Ok(latin1),
        };
        if !header.contains(&b'%') && !header.starts_with(b"\"") {
            return Ok(Cow::Borrowed(received));
        }
        match self {
            Self::Strict => unescape(header).map(Cow::Owned).ok_or_else(|| not_utf8(name)),
            // Percent signs are a URI's own.
            Self::Lenient if matches!(name, "source" | "dataschema" | "schemaurl") => {
                Ok(Cow::Borrowed(received))
            }
            Self::Lenient => Ok(unescape(header)
                .filter(|value| !travels_raw(value.as_bytes()) && !has_control_character(value))
                .map_or(Cow::Borrowed(received), Cow::Owned)),
        }
    }

    /// The header for a value, or `None` if that is the value itself.
    pub(super) fn escape(self, value: &[u8]) -> Option<String> {
        let raw = match self {
            Self::Lenient => travels_raw(value),
            Self::Strict => value.iter().all(|b| b.is_ascii_graphic() && !matches!(b, b'"' | b'%')),
        };
        (!raw).then(|| percent_encode(value, ESCAPED).to_string())
    }

    /// Whether `header` must be stored beside `value` for it to go out as it came.
    pub(super) fn needs_wire_form(self, value: &str, header: &[u8]) -> bool {
        self == Self::Lenient
            && self.escape(value.as_bytes()).as_deref().unwrap_or(value).as_bytes() != header
    }
}

fn travels_raw(value: &[u8]) -> bool {
    value.iter().fold(true, |raw, byte| raw & matches!(byte, b' '..=b'~'))
        && !value.starts_with(b" ")
        && !value.ends_with(b" ")
}

fn unescape(header: &[u8]) -> Option<String> {
    let unquoted = unquote(header);
    String::from_utf8(percent_decode(unquoted.as_deref().unwrap_or(header)).collect()).ok()
}

/// The content of a header that is exactly one quoted string.
fn unquote(header: &[u8]) -> Option<Vec<u8>> {
    let mut inner = header.strip_prefix(b"\"")?.strip_suffix(b"\"")?.iter().copied();
    let mut content = Vec::with_capacity(header.len());
    while let Some(byte) = inner.next() {
        content.push(match byte {
            b'\\' => inner.next()?,
            b'"' => return None,
            other => other,
        });
    }
    Some(content)
}
