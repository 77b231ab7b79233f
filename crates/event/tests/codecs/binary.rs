//! Binary mode: header values, and the headers that are passed on.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use switchyard_event::http::HeaderEncoding::{Lenient, Strict};
use switchyard_event::http::{claims_event, encode_binary, encode_structured};
use switchyard_event::limits::{MAX_PASSED_HEADER_BYTES, MAX_PASSED_HEADERS};
use switchyard_event::{EventBuilder, FieldKind};

use crate::support::*;

#[test]
fn headers_keep_their_bytes_and_are_decoded_only_where_encoding_was_needed() {
    for (header, attribute, needs_wire_form) in [
        ("a b", "a b", false),
        ("100%", "100%", false),
        ("a%20b", "a%20b", false),
        ("\"quoted\"", "\"quoted\"", false),
        ("%FF", "%FF", false),
        ("%00", "%00", false),
        ("%E2%82%AC%20%25", "€ %", false),
        ("a%0Ab", "a\nb", false),
        ("%20a", " a", false),
        ("%e2%82%ac", "€", true),
        ("%E2%82%AC 1", "€ 1", true),
        ("\" a\\\"\"", " a\"", true),
        ("€", "€", true),
        ("a\tb", "a\tb", true),
    ] {
        let event = binary(&[("ce-subject", header)], b"").unwrap();
        assert_eq!(event.attribute("subject"), Some(attribute));
        assert_eq!(event.fields(FieldKind::WireForm).count() == 1, needs_wire_form, "{header}");
        assert_eq!(sent(&event, Lenient)["ce-subject"], header.as_bytes());
        assert_eq!(sent(&through_kafka(&event), Lenient)["ce-subject"], header.as_bytes());
    }
}

#[test]
fn uris_are_never_decoded() {
    let uri = "http://h/%E2%82%AC";
    let event = binary(&[("ce-source", uri), ("ce-dataschema", uri)], b"").unwrap();
    assert_eq!([event.attribute("source"), event.attribute("dataschema")], [Some(uri); 2]);
}

#[test]
fn values_from_json_become_legal_headers() {
    for (value, lenient, strict) in [
        ("plain", "plain", "plain"),
        ("a \"b\" 1%", "a \"b\" 1%", "a%20%22b%22%201%25"),
        ("€ 1%", "%E2%82%AC%201%25", "%E2%82%AC%201%25"),
        ("a\nb", "a%0Ab", "a%0Ab"),
        ("a ", "a%20", "a%20"),
    ] {
        let event = structured(&format!("\"subject\":{value:?}")).unwrap();
        assert_eq!(sent(&event, Lenient)["ce-subject"], lenient);
        assert_eq!(sent(&event, Strict)["ce-subject"], strict);
    }
}

#[test]
fn strict_decoding_unquotes_and_then_percent_decodes_once() {
    let strict = |name, value| decode_one(&binary_headers(&[(name, value)]), Bytes::new(), Strict);
    for (header, value) in
        [("a%20b", "a b"), ("%2541", "%41"), ("%e2%82%AC", "€"), (r#""a \"%41\"""#, "a \"A\"")]
    {
        assert_eq!(strict("ce-subject", header).unwrap().attribute("subject"), Some(value));
    }
    assert_eq!(strict("ce-source", "/a%2520b").unwrap().attribute("source"), Some("/a%20b"));
    assert_refused(strict("ce-subject", "%C0%A0"), "\"subject\" is not valid UTF-8");
    assert_eq!(strict("ce-subject", "%00").unwrap().attribute("subject"), Some("\0"));
}

#[test]
fn a_header_that_is_not_utf_8_is_latin_1_and_keeps_its_bytes() {
    let mut headers = binary_headers(&[]);
    headers.insert("ce-subject", HeaderValue::from_bytes(b"caf\xe9 %41").unwrap());
    headers.insert("content-type", HeaderValue::from_bytes(b"a/b; c=\xe9").unwrap());
    let event = through_kafka(&decode_one(&headers, Bytes::new(), Lenient).unwrap());
    assert_eq!(event.attribute("subject"), Some("café %41"));
    assert_eq!(event.attribute("datacontenttype"), Some("a/b; c=é"));
    assert_eq!(sent(&event, Lenient), headers);
    assert_refused(decode_one(&headers, Bytes::new(), Strict), "\"subject\" is not valid");
}

#[test]
fn a_wire_form_does_not_outlive_its_attribute() {
    let event = binary(&[("ce-subject", "€")], b"").unwrap();
    let mut edit = event.edit(|kind, name| kind != FieldKind::Attribute || name != "subject");
    assert_eq!(sent(&edit.attribute("subject", "new").build(), Lenient)["ce-subject"], "new");
}

#[test]
fn the_content_type_is_datacontenttype() {
    let content_type = "text/plain; name=\"a%20b\"";
    let event = binary(&[("content-type", content_type)], b"x").unwrap();
    assert_eq!(sent(&event, Strict), binary_headers(&[("content-type", content_type)]));
    assert_eq!(sent(&binary(&[], b"x").unwrap(), Lenient), binary_headers(&[]));
}

#[test]
fn ce_datacontenttype_is_taken_unless_it_contradicts_the_content_type() {
    let both = |content_type| {
        binary(&[("ce-datacontenttype", "a/b"), ("content-type", content_type)], b"")
    };
    for (content_type, taken) in [("", "a/b"), ("a/b", "a/b"), ("A/B; c=d", "A/B; c=d")] {
        let expected = binary_headers(&[("content-type", taken)]);
        assert_eq!(sent(&both(content_type).unwrap(), Lenient), expected);
    }
    assert_refused(both("a/c"), "ce-datacontenttype");
}

#[test]
fn data_is_shared_rather_than_copied() {
    let body = Bytes::from(vec![0xff; 100]);
    let event = decode_one(&binary_headers(&[]), body.clone(), Lenient).unwrap();
    let mut headers = HeaderMap::new();
    assert_eq!(encode_binary(&event, Lenient, &mut headers).as_ptr(), body.as_ptr());
    assert_eq!(binary(&[], b"").unwrap().data(), None);
}

#[test]
fn an_event_that_holds_an_event_is_not_taken_for_it() {
    let members = r#""datacontenttype":"application/cloudevents+json","data":{"id" : "inner"}"#;
    let outer = structured(members).unwrap();
    let mut headers = HeaderMap::new();
    let body = encode_binary(&outer, Lenient, &mut headers);
    assert_eq!(decode_one(&headers, body, Lenient).unwrap(), outer);
    assert_eq!(through_kafka(&outer), outer);

    let padded = structured(&members.replace("\"application", "\" application")).unwrap();
    assert_eq!(sent(&padded, Lenient)["content-type"], "application/cloudevents+json");
}

#[test]
fn tracing_and_knative_headers_are_passed_on_and_others_are_not() {
    let passed = [
        ("traceparent", "00-a-b-01"),
        ("tracestate", "a=1"),
        ("tracestate", "b=2"),
        ("baggage", "k=%20"),
        ("x-request-id", "r"),
        ("knative-x", "é"),
        ("x-b3-traceid", "b"),
    ];
    let kept = [&passed[..], &[("ce-traceparent", "the event's own")]].concat();
    let dropped = [("retry-after", "1"), ("authorization", "secret"), ("cookie", "c")];
    let event = through_kafka(&binary(&[&kept[..], &dropped].concat(), b"").unwrap());
    assert_eq!(sent(&event, Lenient), binary_headers(&kept));

    let mut out = HeaderMap::new();
    let body = encode_structured(&event, &mut out);
    let content_type = [("content-type", "application/cloudevents+json")];
    assert_eq!(out, headers(&[&passed[..], &content_type].concat()));
    let again = decode_one(&out, body, Lenient).unwrap();
    assert_eq!(sorted(&again, FieldKind::Header), sorted(&event, FieldKind::Header));
}

#[test]
fn passed_headers_are_limited() {
    assert!(binary(&[("baggage", "a"); MAX_PASSED_HEADERS], b"").is_ok());
    assert_refused(binary(&[("baggage", "a"); MAX_PASSED_HEADERS + 1], b""), "\"baggage\" exceeds");
    assert_refused(binary(&[("baggage", &"a".repeat(MAX_PASSED_HEADER_BYTES))], b""), "exceeds");
    assert_refused(binary(&[(&format!("knative-{}", "a".repeat(250)), "v")], b""), "exceeds");
}

#[test]
fn the_budget_is_the_only_note_a_request_sets_and_notes_are_not_sent() {
    let given =
        [("switchyard-budget", "7"), ("switchyard-note-trigger", "t"), ("switchyard-x", "x")];
    let event = binary(&given, b"").unwrap();
    assert_eq!(sorted(&event, FieldKind::Note), [("budget", &b"7"[..])]);
    assert_eq!(sent(&event, Lenient), binary_headers(&[]));
    assert!(!json_text(&event).contains("budget"));
}

#[test]
fn a_message_claims_to_be_an_event_by_its_version_or_content_type() {
    assert!(claims_event(&headers(&[("ce-specversion", "9")])));
    assert!(claims_event(&headers(&[("content-type", "Application/CloudEvents-Batch+json")])));
    assert!(!claims_event(&headers(&[("content-type", "application/json"), ("ce-id", "1")])));
}

#[test]
fn encoding_survives_fields_that_http_cannot_carry() {
    let mut builder = EventBuilder::default();
    builder.attribute("a b", "x").attribute("datacontenttype", "\n").attribute("empty", "");
    builder.push(FieldKind::Header, "", b"x").push(FieldKind::Header, "baggage", b"\0");
    assert_eq!(sent(&builder.build(), Lenient), headers(&[("ce-empty", "")]));
    for index in 0..40_000 {
        builder.attribute(&format!("x{index}"), "v");
    }
    assert_eq!(sent(&builder.build(), Lenient)["ce-x0"], "v");
}
