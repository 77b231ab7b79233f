//! JSON as Windows tools save it.

use bytes::Bytes;

use crate::InvalidEvent;

/// The text in UTF-8 with no byte order mark. Only UTF-16, known by its mark, is copied.
pub fn as_utf8(json: &Bytes) -> Result<Bytes, InvalidEvent> {
    match &json[..] {
        [0xef, 0xbb, 0xbf, ..] => Ok(json.slice(3..)),
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        _ => Ok(json.clone()),
    }
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Bytes, InvalidEvent> {
    let (pairs, odd) = bytes.as_chunks();
    match char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>() {
        Ok(text) if odd.is_empty() => Ok(text.into()),
        _ => Err(InvalidEvent::new("invalid JSON: it is not valid UTF-16; send it as UTF-8")),
    }
}
