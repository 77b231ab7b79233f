//! The Kafka binding.

use switchyard_event::http::HeaderEncoding::Lenient;
use switchyard_event::limits::MAX_ATTRIBUTES;
use switchyard_event::{FieldKind, kafka};

use crate::support::*;

const REQUIRED: [(&str, &str); 4] =
    [("ce_specversion", "1.0"), ("ce_id", "1"), ("ce_source", "/s"), ("ce_type", "t")];

fn record(headers: &[(&str, &str)], value: Option<&str>) -> Decoded {
    let headers = headers.iter().map(|(name, value)| (*name, Some(value.as_bytes())));
    kafka::decode(headers.chain([("ce_null", None)]), value.map(str::as_bytes))
}

#[test]
fn headers_are_plain_utf_8() {
    let given = [("ce-subject", "%e2%82%ac"), ("content-type", "a/b"), ("traceparent", "p")];
    let event = binary(&given, b"x").unwrap().edit(|_, _| true).note("reason", "r").build();
    let own = [
        ("ce_subject", "€"),
        ("switchyard-wire-subject", "%e2%82%ac"),
        ("content-type", "a/b"),
        ("traceparent", "p"),
    ];
    let expected = [&own[..], &REQUIRED, &[("switchyard-note-reason", "r")]].concat();
    let expected: Vec<_> =
        expected.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    assert_eq!(record_headers(&event), expected);
    assert_eq!(through_kafka(&event).note("reason"), Some("r"));
}

#[test]
fn another_producers_binary_record_is_read() {
    let more = [("Content-Type", "a/b"), ("ce_datacontenttype", "a/b"), ("ce_Ext", "%E2%82%AC")];
    let event = record(&[&REQUIRED[..], &more, &[("cookie", "c")]].concat(), Some("x")).unwrap();
    assert_eq!(event.attribute("datacontenttype"), Some("a/b"));
    assert_eq!(event.attribute("ext"), Some("%E2%82%AC"));
    assert_eq!((event.attribute("null"), event.fields(FieldKind::Header).count()), (None, 0));
}

#[test]
fn of_repeated_headers_the_last_counts() {
    let first = [("ce_time", "junk"), ("content-type", "a/b"), ("traceparent", "1")];
    let last = [("ce_time", "2030-01-31T08:00:00Z"), ("content-type", "a/c"), ("traceparent", "2")];
    let twice = record(&[&REQUIRED[..], &first, &REQUIRED, &last].concat(), Some("x"));
    assert_eq!(twice.unwrap(), record(&[&REQUIRED[..], &last].concat(), Some("x")).unwrap());
}

#[test]
fn a_header_that_is_not_utf_8_is_latin_1() {
    let required = REQUIRED.map(|(name, value)| (name, Some(value.as_bytes())));
    let headers = required.into_iter().chain([("ce_subject", Some(&b"Zo\xeb"[..]))]);
    let event = kafka::decode(headers, None).unwrap();
    assert_eq!(event.attribute("subject"), Some("Zoë"));
    assert_eq!(sent(&event, Lenient)["ce-subject"], &b"Zo\xeb"[..]);
}

#[test]
fn no_data_and_empty_data_differ() {
    assert_eq!(data(&record(&REQUIRED, None).unwrap()), None);
    assert_eq!(data(&record(&REQUIRED, Some("")).unwrap()), Some(&b""[..]));
}

#[test]
fn a_structured_record_takes_attributes_only_from_its_value() {
    let content_type = ("content-type", "application/cloudevents+json; charset=UTF-8");
    let headers = [("ce_id", "other"), ("ce_bad-name", ""), ("baggage", "b"), content_type];
    let event = record(&headers, Some(&envelope("\"data\":1.10"))).unwrap();
    assert_eq!((event.attribute("id"), data(&event)), (Some("1"), Some(&b"1.10"[..])));
    assert_eq!(event.field(FieldKind::Header, "baggage"), Some(&b"b"[..]));
    let nested = record(&[content_type], Some(&envelope(r#""a":[1],"b":null"#))).unwrap();
    assert_eq!((nested.attribute("a"), nested.attribute("b")), (Some("[1]"), None));
    assert_refused(record(&[content_type], None), "JSON object");
}

#[test]
fn records_that_are_not_events_say_why() {
    assert_refused(record(&[], Some("junk")), "\"specversion\" is missing");
    assert_refused(record(&[], None), "\"specversion\" is missing");
    assert_refused(record(&[&REQUIRED[..], &[("ce_id", "")]].concat(), None), "must not be empty");
    assert_refused(
        record(&[("content-type", "application/cloudevents-batch+json")], None),
        "batch",
    );
    assert_refused(record(&[("baggage", "b"); 1000], None), "more than 512 headers");
}

#[test]
fn the_fullest_event_has_room_for_what_the_broker_adds() {
    let names: Vec<_> = (4..MAX_ATTRIBUTES).map(|index| format!("ce-x{index}")).collect();
    let headers: Vec<_> = names.iter().map(|name| (name.as_str(), "€")).collect();
    let mut stamped = binary(&headers, b"").unwrap().edit(|_, _| true);
    let stamped = stamped.attribute("knativebrokerttl", "255").build();
    assert_eq!(through_kafka(&stamped), stamped);
}
