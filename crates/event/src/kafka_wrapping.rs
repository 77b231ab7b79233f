//! Any Kafka record as an event. One that is not a CloudEvent is wrapped, as Knative wraps it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::attributes::{DATA_CONTENT_TYPE, SPEC_VERSION, has_control_character};
use crate::limits::MAX_ATTRIBUTES;
use crate::media_type::is_media_type;
use crate::{Event, EventBuilder, FieldKind, kafka};

pub const WRAPPED_TYPE: &str = "dev.knative.kafka.event";
const PARTITION_KEY: &str = "partitionkey";
/// For a key whose text is not its bytes: the bytes in base64, a space, and the text.
const KEY_NOTE: &str = "record-key";
const HEADER_PREFIX: &str = "kafkaheader";
/// Headers of one record that become attributes.
const MAX_HEADERS: usize = 64;
/// A CloudEvent with more would leave no room for those added on its way, and is wrapped.
const MAX_OWN_ATTRIBUTES: usize = 2 * MAX_ATTRIBUTES;

/// How the bytes of a record's key are read. The names are Knative's, and are stored in revisions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyType {
    #[default]
    String,
    Int,
    Float,
    ByteArray,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawRecord {
    pub offset: u64,
    /// Milliseconds since the Unix epoch, or 0 if the record has no time.
    pub timestamp: u64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// Those that have a value.
    pub headers: Vec<(String, Bytes)>,
}

/// Reads the records of one partition.
pub struct Wrapper {
    /// The `source` of wrapped records.
    pub source: String,
    pub partition: u32,
    pub key_type: KeyType,
}

impl Wrapper {
    pub fn event_of(&self, record: &RawRecord) -> Event {
        let key = record.key.as_deref().filter(|key| !key.is_empty());
        let Some(event) = own_event(record) else { return self.wrap(record, key) };
        // Whoever can write to the topic must not write our bookkeeping.
        let mut trusted = event.edit(|kind, name| match kind {
            FieldKind::Attribute | FieldKind::Header => true,
            // The bytes of a Latin-1 header.
            FieldKind::WireForm => {
                event.field(kind, name).is_some_and(|it| str::from_utf8(it).is_err())
            }
            FieldKind::Note => false,
        });
        if let Some(key) = key.filter(|_| event.attribute(PARTITION_KEY).is_none()) {
            self.add_key(&mut trusted, &[PARTITION_KEY], key);
        }
        trusted.build()
    }

    fn add_key(&self, event: &mut EventBuilder, attributes: &[&str], key: &[u8]) {
        let text = self.key_type.text_of(key);
        for name in attributes {
            event.attribute(name, &text);
        }
        if text.as_bytes() != key {
            event.note(KEY_NOTE, &format!("{} {text}", STANDARD.encode(key)));
        }
    }

    fn wrap(&self, record: &RawRecord, key: Option<&[u8]>) -> Event {
        let (partition, offset) = (self.partition, record.offset);
        let mut event = EventBuilder::with_capacity(256 + self.source.len());
        event
            .attribute(SPEC_VERSION, "1.0")
            .attribute("id", &format!("partition:{partition}/offset:{offset}"))
            .attribute("source", &self.source)
            .attribute("type", WRAPPED_TYPE)
            .attribute("subject", &format!("partition:{partition}#{offset}"));
        let millis = i64::try_from(record.timestamp).ok().filter(|&millis| millis > 0);
        if let Some(time) = millis.and_then(|millis| Timestamp::from_millisecond(millis).ok()) {
            event.attribute("time", &time.to_string());
        }
        if let Some(key) = key {
            self.add_key(&mut event, &["key", PARTITION_KEY], key);
        }
        for (name, value) in header_attributes(&record.headers) {
            event.attribute(&name, &value);
        }
        event.data(record.value.clone()).build()
    }
}

/// The key of a record that is keyed by this attribute. While the attribute still shows the key of
/// the record that the event was read from, those are that key's own bytes.
pub fn record_key(event: &Event, attribute: &str) -> Option<Bytes> {
    let value = event.field(FieldKind::Attribute, attribute)?;
    let noted = event.note(KEY_NOTE).and_then(|note| note.split_once(' '));
    let original = noted.filter(|(_, text)| text.as_bytes() == value);
    let original = original.and_then(|(bytes, _)| STANDARD.decode(bytes).ok());
    Some(original.map_or_else(|| event.packed_fields().slice_ref(value), Bytes::from))
}

fn own_event(record: &RawRecord) -> Option<Event> {
    // Plain records are the usual case, and this saves copying them to find that out.
    if record.headers.is_empty() {
        return None;
    }
    let headers = record.headers.iter().map(|(name, value)| (name.as_str(), Some(&value[..])));
    let event = kafka::decode(headers, record.value.as_deref()).ok()?;
    (event.attributes().count() <= MAX_OWN_ATTRIBUTES).then_some(event)
}

/// Of headers that come to one name, the last counts.
fn header_attributes(headers: &[(String, Bytes)]) -> BTreeMap<String, Cow<'_, str>> {
    let mut attributes = BTreeMap::new();
    for (name, value) in headers {
        let value = text_or_base64(value);
        if name.eq_ignore_ascii_case("content-type") && is_media_type(&value) {
            attributes.insert(DATA_CONTENT_TYPE.to_owned(), value);
            continue;
        }
        let letters = name.chars().filter(char::is_ascii_alphanumeric);
        let name = HEADER_PREFIX.chars().chain(letters.map(|letter| letter.to_ascii_lowercase()));
        let name: String = name.take(EventBuilder::MAX_NAME).collect();
        if attributes.len() < MAX_HEADERS || attributes.contains_key(&name) {
            attributes.insert(name, value);
        }
    }
    attributes
}

impl KeyType {
    /// Numbers are big-endian, as Java's serializers write them. Other lengths are read as text.
    fn text_of(self, key: &[u8]) -> Cow<'_, str> {
        match (self, <[u8; 4]>::try_from(key), <[u8; 8]>::try_from(key)) {
            (Self::Int, Ok(bytes), _) => i32::from_be_bytes(bytes).to_string().into(),
            (Self::Float, Ok(bytes), _) => format!("{:?}", f32::from_be_bytes(bytes)).into(),
            (Self::Float, _, Ok(bytes)) => format!("{:?}", f64::from_be_bytes(bytes)).into(),
            (Self::ByteArray, ..) => STANDARD.encode(key).into(),
            _ => text_or_base64(key),
        }
    }
}

fn text_or_base64(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if !has_control_character(text) => text.into(),
        _ => STANDARD.encode(bytes).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attributes::validate;

    fn read(key: &[u8], headers: &[(&str, &[u8])]) -> Event {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.to_vec().into()));
        let record = RawRecord {
            offset: 9,
            timestamp: 1_500,
            key: Some(key.to_vec().into()),
            value: Some("body".into()),
            headers: headers.collect(),
        };
        let wrapper = Wrapper { source: "/s#t".into(), partition: 2, key_type: KeyType::String };
        let event = wrapper.event_of(&record);
        validate(&event, MAX_ATTRIBUTES).unwrap();
        assert_eq!(event.data().unwrap(), "body");
        event
    }

    #[test]
    fn a_plain_record_is_wrapped() {
        let event = read(b"k", &[("Content-Type", b"text/plain"), ("X-A", b"1"), ("xa", b"2")]);
        let expected = [
            ("specversion", "1.0"),
            ("id", "partition:2/offset:9"),
            ("source", "/s#t"),
            ("type", WRAPPED_TYPE),
            ("subject", "partition:2#9"),
            ("time", "1970-01-01T00:00:01.5Z"),
            ("key", "k"),
            ("partitionkey", "k"),
            ("datacontenttype", "text/plain"),
            ("kafkaheaderxa", "2"),
        ];
        assert_eq!(event.attributes().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn any_key_and_headers_make_a_valid_event() {
        let names: Vec<_> = (0..300).map(|number| number.to_string().repeat(200)).collect();
        let mut headers = vec![("content-type", &b"junk"[..]), ("ce_id", b"\0")];
        headers.extend(names.iter().map(|name| (name.as_str(), &b"\xff"[..])));
        let event = read(b"\xff\x00", &headers);
        assert_eq!(event.attribute("key"), Some("/wA="));
        assert_eq!(event.attribute("kafkaheadercontenttype"), Some("junk"));
        assert_eq!(event.attribute("kafkaheaderceid"), Some("AA=="));
    }

    #[test]
    fn a_cloudevent_keeps_its_attributes_gains_the_key_and_loses_notes() {
        let headers: [(_, &[u8]); 5] = [
            ("ce_specversion", b"1.0"),
            ("ce_id", b"1"),
            ("ce_source", b"/own"),
            ("ce_type", b"own"),
            ("switchyard-note-budget", b"5"),
        ];
        let event = read(b"k", &headers);
        assert_eq!(event.attribute("type"), Some("own"));
        assert_eq!(event.attribute("partitionkey"), Some("k"));
        assert_eq!(event.note("budget"), None);
    }

    #[test]
    fn a_key_keeps_its_bytes_until_its_attribute_is_changed() {
        for key_type in [KeyType::String, KeyType::Int, KeyType::Float, KeyType::ByteArray] {
            for key in [&b"text key"[..], b"\0\0\0\x07", b"\0\0\0\0\0\0\xff\x01", b"/wA="] {
                let record = RawRecord { key: Some(key.into()), ..RawRecord::default() };
                let event =
                    Wrapper { source: "/s".into(), partition: 0, key_type }.event_of(&record);
                assert_eq!(record_key(&event, PARTITION_KEY).unwrap(), key);
                let rekeyed = event.without([PARTITION_KEY]).attribute(PARTITION_KEY, "a").build();
                assert_eq!(record_key(&rekeyed, PARTITION_KEY).unwrap(), "a");
            }
        }
    }

    #[test]
    fn a_latin_1_header_keeps_its_bytes() {
        let required =
            ["ce_specversion", "ce_id", "ce_source", "ce_type"].map(|it| (it, &b"1.0"[..]));
        let event = read(b"k", &[&required[..], &[("ce_subject", b"Zo\xeb")]].concat());
        assert_eq!(event.field(FieldKind::WireForm, "subject"), Some(&b"Zo\xeb"[..]));
    }

    #[test]
    fn keys_follow_their_format() {
        assert_eq!(KeyType::Int.text_of(&(-7i32).to_be_bytes()), "-7");
        assert_eq!(KeyType::Int.text_of(b"12"), "12");
        assert_eq!(KeyType::Float.text_of(&2f32.to_be_bytes()), "2.0");
        assert_eq!(KeyType::Float.text_of(&0.25f64.to_be_bytes()), "0.25");
        assert_eq!(KeyType::ByteArray.text_of(b"ab"), "YWI=");
    }
}
