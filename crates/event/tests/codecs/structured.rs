//! Structured and batch modes.

use bytes::Bytes;
use http::HeaderMap;
use switchyard_event::http::HeaderEncoding::Lenient;
use switchyard_event::http::{decode, decode_with, encode_batch};
use switchyard_event::json::Extensions;
use switchyard_event::limits::MAX_BATCH_EVENTS;
use switchyard_event::{Event, FieldKind, InvalidEvent, json};

use crate::support::*;

const BATCH: (&str, &str) = ("content-type", "application/cloudevents-batch+json");

fn batch(pairs: &[(&str, &str)], members: &[String]) -> Result<Vec<Event>, InvalidEvent> {
    decode(&headers(pairs), format!(" [{}]\n", members.join(" , ")).into(), Lenient)
}

#[test]
fn the_content_type_chooses_the_mode_in_any_case() {
    let post = |content_type| {
        let headers = binary_headers(&[("content-type", content_type), ("ce-id", "outer")]);
        decode_one(&headers, envelope("").into(), Lenient)
    };
    for content_type in ["Application/CloudEvents+JSON; charset=utf-8", "application/cloudevents"] {
        assert_eq!(post(content_type).unwrap().attribute("id"), Some("1"));
    }
    assert_eq!(post("application/json").unwrap().attribute("id"), Some("outer"));
    assert_refused(post("application/cloudevents+avro"), "\"avro\" is not supported");
    assert_refused(post("APPLICATION/CLOUDEVENTS-BATCH+JSON"), "must be a JSON array");
}

#[test]
fn json_data_keeps_its_exact_text() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let odd = r#"{"b": 1.10, "a":[123456789012345678901234567890,1e400,"\u00e9"],"b":0}"#;
    for text in [odd, "null", "\"a\\n\"", &deep] {
        for content_type in ["application/json", "Text/JSON", "application/x+json; charset=utf-8"] {
            let members = format!("\"datacontenttype\":{content_type:?},\"data\":{text}");
            let body = Bytes::from(envelope(&members));
            let event = json::decode(body.clone()).unwrap();
            assert_eq!(data(&event), Some(text.as_bytes()));
            assert!(body.as_ptr_range().contains(&event.data().unwrap().as_ptr()));
            assert_eq!(json::encode(&event), body);
        }
    }
}

#[test]
fn untyped_data_is_json_and_untyped_base64_has_no_type() {
    let event = structured(r#""data":"a""#).unwrap();
    assert_eq!(event.attribute("datacontenttype"), Some("application/json"));
    assert_eq!(data(&event), Some(&b"\"a\""[..]));
    for members in [r#""data_base64":"/wA=""#, r#""data_base64":"\/wA""#] {
        let event = structured(members).unwrap();
        assert_eq!((event.attribute("datacontenttype"), data(&event)), (None, Some(&[255, 0][..])));
    }
    assert_eq!(structured("").unwrap().attribute("datacontenttype"), None);
}

#[test]
fn other_data_is_a_string() {
    let text = |json| structured(&format!("\"data\":{json},\"datacontenttype\":\"text/xml\""));
    assert_eq!(data(&text(r#""<a b=\"é\"/>""#).unwrap()), Some("<a b=\"é\"/>".as_bytes()));
    assert_eq!(data(&text("\"\"").unwrap()), Some(&b""[..]));
    assert_eq!(data(&text("null").unwrap()), None);
    for bad in ["{}", "1", r#""\ud800""#] {
        assert_refused(text(bad), "data must be a Unicode string");
    }
}

#[test]
fn there_is_one_payload() {
    assert_refused(structured(r#""data":1,"data_base64":"""#), "exclude each other");
    for members in [r#""data":1,"data":234"#, r#""data":null,"data_base64":"Mj\r\nM0""#] {
        assert_eq!(data(&structured(members).unwrap()), Some(&b"234"[..]));
    }
    assert_refused(structured(r#""data_base64":"*""#), "data_base64 is not valid base64");
    assert_refused(structured(r#""data_base64":1"#), "data_base64 must be a base64 string");
    assert_eq!(data(&structured(r#""data":1,"data_base64":null"#).unwrap()), Some(&b"1"[..]));
}

#[test]
fn data_goes_out_as_json_text_or_base64() {
    for (content_type, body, member) in [
        ("application/json", &b"[1, 2]\n"[..], "\"data\":[1, 2]\n"),
        ("application/json", b"1,\"id\":2", r#""data_base64":"MSwiaWQiOjI=""#),
        ("application/json", b"\"\xff\"", r#""data_base64":"Iv8i""#),
        ("text/json", b"{", r#""data_base64":"ew==""#),
        ("text/plain", b"a\"", r#""data":"a\"""#),
        ("text/plain", b"\xff", r#""data_base64":"/w==""#),
        ("application/octet-stream", b"a", r#""data_base64":"YQ==""#),
        ("", b"1", r#""data_base64":"MQ==""#),
    ] {
        let json = json_text(&binary(&[("content-type", content_type)], body).unwrap());
        assert!(json.ends_with(&format!("{member}}}")), "{json}");
    }
}

#[test]
fn version_0_3_marks_base64_with_an_attribute() {
    let members = r#""specversion":"0.3","datacontentencoding":"base64","data":"/w==""#;
    let event = structured(members).unwrap();
    assert_eq!((event.attribute("datacontenttype"), data(&event)), (None, Some(&[255][..])));
    assert_eq!(json_text(&event), envelope(members));

    let json = json_text(&binary(&[("ce-specversion", "0.3")], &[255]).unwrap());
    assert!(json.ends_with(r#""datacontentencoding":"base64","data":"/w=="}"#), "{json}");
    let other = structured(&members.replace("base64", "gzip")).unwrap();
    assert_eq!(data(&other), Some(&b"\"/w==\""[..]));
    assert_eq!(json::decode(json::encode(&other).into()).unwrap(), other);
    assert_eq!(data(&structured(&members.replace("0.3", "1.0")).unwrap()), Some(&b"\"/w==\""[..]));
}

#[test]
fn extensions_become_canonical_strings() {
    for (json, value) in [
        ("true", Some("true")),
        ("-2147483648", Some("-2147483648")),
        ("-0", Some("0")),
        ("\"null\"", Some("null")),
        ("null", None),
    ] {
        assert_eq!(structured(&format!("\"ext\": {json} ")).unwrap().attribute("ext"), value);
    }
    for json in ["2147483648", "1.0", "1e2", "{}", "[]", r#""\udc00""#] {
        assert_refused(structured(&format!("\"ext\":{json}")), "attribute \"ext\"");
    }
    assert_refused(structured("\"id\":1"), "\"id\" must be a string");
    assert_refused(structured("\"specversion\":1.0"), "\"specversion\" must be a string");
}

#[test]
fn knatives_kafka_broker_takes_any_extension_as_its_text() {
    let members = r#""a":{"b": 1},"c":1.50,"d":null,"subject":null,"data_base64":null"#;
    let headers = headers(&[("content-type", "application/cloudevents+json")]);
    let events =
        decode_with(&headers, envelope(members).into(), Lenient, Extensions::AnyValueOrNull);
    let added = Vec::from_iter(events.as_ref().unwrap()[0].attributes().skip(4));
    assert_eq!(added, [("a", r#"{"b": 1}"#), ("c", "1.50"), ("d", "null")]);
}

#[test]
fn a_body_is_one_json_object() {
    for body in ["", "[]", "null"] {
        assert_refused(json::decode(body.into()), "must be a JSON object");
    }
    for body in ["{".to_owned(), envelope("") + "{}", envelope("\"data\":{]")] {
        assert_refused(json::decode(body.into()), "invalid JSON");
    }
}

#[test]
fn a_batch_is_taken_whole_or_refused_with_an_index() {
    let mut members =
        ["a", "b", "c"].map(|id| envelope(&format!("\"id\":{id:?},\"data\":[{id:?}]")));
    let events = batch(&[BATCH, ("traceparent", "t")], &members).unwrap();
    let ids: Vec<_> = events.iter().filter_map(|event| event.attribute("id")).collect();
    assert_eq!(ids, ["a", "b", "c"]);
    assert!(events.iter().all(|event| event.field(FieldKind::Header, "traceparent").is_some()));
    assert_eq!(batch(&[BATCH], &[]).unwrap(), []);

    members[2] = envelope("\"type\":null");
    assert_refused(batch(&[BATCH], &members), "index 2 of the batch: attribute \"type\"");
    members[1] = "7".into();
    assert_refused(batch(&[BATCH], &members), "index 1");
}

#[test]
fn batches_are_limited() {
    let members = vec![envelope(""); MAX_BATCH_EVENTS + 1];
    assert_eq!(batch(&[BATCH], &members[1..]).unwrap().len(), MAX_BATCH_EVENTS);
    assert_refused(batch(&[BATCH], &members), "more than 5000 events");
    let baggage = "a".repeat(1000);
    assert_refused(batch(&[BATCH, ("baggage", &baggage)], &members[1..]), "smaller batches");
}

#[test]
fn a_batch_passes_on_the_headers_its_events_share() {
    let event =
        |id| binary(&[("ce-id", id), ("x-request-id", id), ("baggage", "b")], b"x").unwrap();
    let mut out = HeaderMap::new();
    let body = encode_batch(&[event("a"), event("b")], &mut out);
    assert_eq!(out, headers(&[BATCH, ("baggage", "b")]));
    assert_eq!(decode(&out, body, Lenient).unwrap()[1].attribute("id"), Some("b"));
    assert_eq!(encode_batch(&[] as &[Event], &mut out), "[]");
}
