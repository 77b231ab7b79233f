//! Messages to start from, and shorthands for the codecs.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use switchyard_event::http::{HeaderEncoding, decode, encode_binary};
use switchyard_event::{Event, FieldKind, InvalidEvent, json, kafka};

pub(crate) type Decoded = Result<Event, InvalidEvent>;

const REQUIRED: [(&str, &str); 4] =
    [("specversion", "1.0"), ("id", "1"), ("source", "/s"), ("type", "t")];

pub(crate) fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    let parse = |(name, value): &(&str, &str)| {
        (name.parse().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    };
    pairs.iter().map(parse).collect::<Vec<(HeaderName, HeaderValue)>>().into_iter().collect()
}

/// The given headers, and those of the required attributes that they leave out.
pub(crate) fn binary_headers(pairs: &[(&str, &str)]) -> HeaderMap {
    let mut headers = headers(pairs);
    for (name, value) in REQUIRED {
        let name = HeaderName::try_from(format!("ce-{name}")).unwrap();
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
    headers
}

pub(crate) fn decode_one(headers: &HeaderMap, body: Bytes, encoding: HeaderEncoding) -> Decoded {
    let [event] = decode(headers, body, encoding)?.try_into().unwrap();
    Ok(event)
}

pub(crate) fn binary(pairs: &[(&str, &str)], body: &[u8]) -> Decoded {
    decode_one(&binary_headers(pairs), Bytes::copy_from_slice(body), HeaderEncoding::Lenient)
}

pub(crate) fn sent(event: &Event, encoding: HeaderEncoding) -> HeaderMap {
    let mut headers = HeaderMap::new();
    encode_binary(event, encoding, &mut headers);
    headers
}

/// A JSON object of the given members, and the required attributes that they leave out.
pub(crate) fn envelope(members: &str) -> String {
    let missing = REQUIRED.iter().filter(|(name, _)| !members.contains(&format!("\"{name}\":")));
    let mut all: Vec<_> = missing.map(|(name, value)| format!("\"{name}\":\"{value}\"")).collect();
    all.extend((!members.is_empty()).then(|| members.to_owned()));
    format!("{{{}}}", all.join(","))
}

pub(crate) fn structured(members: &str) -> Decoded {
    json::decode(envelope(members).into())
}

pub(crate) fn json_text(event: &Event) -> String {
    String::from_utf8(json::encode(event)).unwrap()
}

pub(crate) fn record_headers(event: &Event) -> Vec<(String, Vec<u8>)> {
    let mut headers = Vec::new();
    kafka::encode_headers(event, |name, value| headers.push((name.to_owned(), value.to_vec())));
    headers
}

pub(crate) fn through_kafka(event: &Event) -> Event {
    let headers = record_headers(event);
    let headers = headers.iter().map(|(name, value)| (name.as_str(), Some(value.as_slice())));
    kafka::decode(headers, data(event)).unwrap()
}

pub(crate) fn data(event: &Event) -> Option<&[u8]> {
    event.data().map(|data| &data[..])
}

/// The fields of one kind, in an order that does not depend on the codec.
pub(crate) fn sorted(event: &Event, kind: FieldKind) -> Vec<(&str, &[u8])> {
    let mut fields: Vec<_> = event.fields(kind).collect();
    fields.sort_by_key(|(name, _)| *name);
    fields
}

#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(result: Result<T, InvalidEvent>, words: &str) {
    let message = result.expect_err(words).to_string();
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}
