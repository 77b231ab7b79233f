//! What attributes must look like, in every mode.

use switchyard_event::http::HeaderEncoding;
use switchyard_event::limits::MAX_ATTRIBUTES;
use switchyard_event::{is_attribute_name, json};

use crate::support::*;

fn in_both_modes(name: &str, value: &str) -> [Decoded; 2] {
    let header =
        if name == "datacontenttype" { "content-type".into() } else { format!("ce-{name}") };
    [binary(&[(&header, value)], b""), structured(&format!("{name:?}:{value:?}"))]
}

#[track_caller]
fn check(name: &str, good: &[&str], bad: &[&str]) {
    for value in good {
        for event in in_both_modes(name, value) {
            assert_eq!(event.unwrap().attribute(name), Some(*value));
        }
    }
    for value in bad {
        for event in in_both_modes(name, value) {
            assert_refused(event, &format!("attribute {name:?}"));
        }
    }
}

#[test]
fn required_attributes_are_present_and_not_empty() {
    for name in ["specversion", "id", "source", "type"] {
        let mut headers = binary_headers(&[]);
        headers.remove(format!("ce-{name}"));
        let missing = format!("{name:?} is missing");
        assert_refused(decode_one(&headers, "".into(), HeaderEncoding::Lenient), &missing);
        assert_refused(structured(&format!("{name:?}:null")), &missing);
        check(name, &[], &[""]);
    }
    check("subject", &["a"], &[""]);
    check("extension", &[""], &[]);
}

#[test]
fn versions_1_0_and_0_3_are_kept() {
    check("specversion", &["1.0", "0.3"], &["0.2", "1", "1.0.2", "2.0"]);
}

#[test]
fn uris_are_checked_and_never_normalised() {
    let good = ["a", "/a/../b#c", "urn:x:y", "HTTP://Host:80/%7e?q", "https://[::1]:443", "//h"];
    check("source", &good, &["a b", "100%", "http://[::1", "://x", "a#b#c", "é"]);
    check("dataschema", &["HTTP://Host/s.json#/a", "urn:s"], &["", "/relative", "http://a b"]);
}

#[test]
fn schemaurl_is_a_uri_only_in_version_0_3() {
    assert!(structured(r#""schemaurl":"a b""#).is_ok());
    assert!(structured(r#""specversion":"0.3","schemaurl":"/s""#).is_ok());
    assert_refused(structured(r#""specversion":"0.3","schemaurl":"a b""#), "schemaurl");
}

#[test]
fn time_is_rfc_3339_and_keeps_its_text() {
    let good = [
        "2024-02-29T03:04:05.1+02:00",
        "2016-12-31t23:59:60z",
        "0001-01-01T00:00:00.1234567890123-00:00",
    ];
    let bad = [
        "",
        "2024-01-01",
        "2023-02-29T00:00:00Z",
        "2024-13-01T00:00:00Z",
        "2024-01-01T24:00:00Z",
        "2024-01-01T00:00:61Z",
        "2024-01-01T00:00Z",
        "2024-01-01 00:00:00Z",
        "2024-01-01T00:00:00",
        "2024-01-01T00:00:00.Z",
        "2024-01-01T00:00:00+0200",
        "2024-01-01T00:00:00Z[UTC]",
    ];
    check("time", &good, &bad);
}

#[test]
fn datacontenttype_is_a_media_type() {
    let good = ["text/plain", "Application/Vnd.X+JSON ; charset=\"utf-8\""];
    check("datacontenttype", &good, &["json", "a/", "/b", "a/b/c", "a b/c", "a/b; c=é"]);
    assert_refused(structured(r#""datacontenttype":"a/b;\r\nx: y""#), "datacontenttype");
}

#[test]
fn names_are_letters_and_digits() {
    check("0startswithadigitandislongerthantwenty", &["x"], &[]);
    check(&"a".repeat(255), &["x"], &[]);
    for name in ["", "a-b", "a_b", &"a".repeat(256)] {
        assert!(!is_attribute_name(name));
        for event in in_both_modes(name, "x") {
            assert_refused(event, "illegal name");
        }
    }
    assert_refused(binary(&[("ce-data", "x")], b""), "illegal name");
    assert_refused(structured(r#""Data":"x""#), "illegal name");
    assert_eq!(structured(r#""MyExt":"X""#).unwrap().attribute("myext"), Some("X"));
}

#[test]
fn an_attribute_is_given_once() {
    assert_refused(binary(&[("ce-id", "1"), ("ce-id", "1")], b""), "\"id\" is given more");
    assert_refused(binary(&[("content-type", "a/b"), ("content-type", "a/c")], b""), "given more");
    assert_refused(structured(r#""ext":"1","other":"2","EXT":"3""#), "\"ext\" is given more");
    assert!(structured(r#""ab":"1","ba":"2""#).is_ok());
}

#[test]
fn control_characters_are_refused_but_for_tabs_and_line_breaks() {
    for escape in ["\\u0000", "\\u001b", "\\u007f", "\\u0085"] {
        assert_refused(structured(&format!("\"subject\":\"a{escape}\"")), "control characters");
    }
    assert_eq!(structured(r#""subject":"\t\r\n""#).unwrap().attribute("subject"), Some("\t\r\n"));
}

#[test]
fn the_number_of_attributes_is_limited() {
    let with = |count: usize| {
        let names: Vec<_> = (4..count).map(|index| format!("ce-x{index}")).collect();
        let headers: Vec<_> = names.iter().map(|name| (name.as_str(), "v")).collect();
        let members: Vec<_> = (4..count).map(|index| format!("\"x{index}\":1")).collect();
        [binary(&headers, b""), structured(&members.join(","))]
    };
    assert!(with(MAX_ATTRIBUTES).iter().all(Result::is_ok));
    for event in with(MAX_ATTRIBUTES + 1).into_iter().chain(with(1000)) {
        assert_refused(event, "more than 128 attributes");
    }
}

#[test]
fn errors_repeat_little_of_the_input() {
    let long = "é".repeat(10_000);
    for result in
        [structured(&format!("\"time\":{long:?}")), json::decode(format!("{long:?}").into())]
    {
        assert!(result.unwrap_err().to_string().len() < 300);
    }
}
