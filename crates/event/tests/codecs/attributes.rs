//! What attributes must look like, in every mode.

use switchyard_event::http::HeaderEncoding;
use switchyard_event::limits::MAX_ATTRIBUTES;
use switchyard_event::{check_attribute, check_strictly, is_attribute_name, json};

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
    check("subject", &["a", ""], &[]);
    check("extension", &[""], &[]);
}

#[test]
fn versions_1_0_and_0_3_are_kept() {
    check("specversion", &["1.0", "0.3"], &["0.2", "1", "1.0.2", "2.0"]);
}

#[test]
fn uris_are_checked_and_never_normalised() {
    let good = ["a", "/a/../b#c", "urn:x:y", "HTTP://Host:80/%7e?q", "https://[::1]:443", "//h"];
    check("source", &good, &["100%", "/a#100%", "http://[::1", "://x", "http://a b", "a b:c"]);
    check("dataschema", &["HTTP://Host/s.json#/a", "urn:s"], &[]);
}

#[test]
fn what_an_sdk_takes_is_kept_though_the_specification_forbids_it() {
    let times = [
        "2024-01-01T00:00Z",
        "2024-01-01T00:00:00.Z",
        "2024-01-01T00:00:00+02",
        "2024-01-01T00:00:00+02:00:30",
        "+12024-02-29T00:00:00Z",
        "-0001-01-01T00:00:00Z",
        "2024-01-01T1:00:00Z",
        "2024-01-01T00:00:00,5Z",
        "2024-01-01T00:00:00+24:60",
    ];
    for (name, values) in [
        ("subject", &[""][..]),
        ("source", &["a b", "a#b#c", "é", "urn:100%", "/a?100%", "///a b"]),
        ("dataschema", &["", "#", "/a.json", "http://a b"]),
        ("datacontenttype", &["json", "a/", "/b", "a/b/c", "a b/c", "a/b; c=é"]),
        ("time", &times),
    ] {
        check(name, values, &[]);
        for value in values {
            assert_refused(check_attribute(name, value), name);
            for event in in_both_modes(name, value).map(Result::unwrap) {
                assert_eq!(through_kafka(&event).attribute(name), Some(*value));
                assert_refused(check_strictly(&event), name);
            }
        }
    }
}

#[test]
fn strictly_schemaurl_is_a_uri_only_in_version_0_3() {
    let strictly = |members| check_strictly(&structured(members).unwrap());
    assert!(strictly(r#""schemaurl":"a b""#).is_ok());
    assert!(strictly(r#""specversion":"0.3","schemaurl":"/s""#).is_ok());
    assert_refused(strictly(r#""specversion":"0.3","schemaurl":"a b""#), "schemaurl");
}

#[test]
fn time_is_one_that_an_sdk_reads_and_keeps_its_text() {
    let good = [
        "2024-02-29T03:04:05.1+02:00",
        "2016-12-31t23:59:60z",
        "0001-01-01T00:00:00.1234567890123-00:00",
    ];
    let bad = [
        "2024-01-01",
        "2023-02-29T00:00:00Z",
        "2024-13-01T00:00:00Z",
        "2024-01-01T24:00:00Z",
        "2024-01-01T00:00:61Z",
        "2024-01-01T00Z",
        "12024-01-01T00:00:00Z",
        "2024-01-01 00:00:00Z",
        "2024-01-01T00:00:00",
        "2024-01-01T00:00:00+25:00",
        "2024-01-01T00:00:00+0200",
        "2024-01-01T00:00:00Z[UTC]",
    ];
    check("time", &good, &bad);
    assert_refused(binary(&[("ce-time", "")], b""), "attribute \"time\"");
    assert_eq!(structured(r#""time":"""#).unwrap().attribute("time"), None);
}

#[test]
fn datacontenttype_fits_in_a_header() {
    let good = ["text/plain", "Application/Vnd.X+JSON ; charset=\"utf-8\""];
    check("datacontenttype", &good, &[]);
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
fn of_a_repeated_attribute_the_last_counts() {
    for (event, name) in [
        (binary(&[("ce-id", "€"), ("ce-id", "a/c")], b""), "id"),
        (binary(&[("content-type", "a/b"), ("content-type", "a/c")], b""), "datacontenttype"),
        (structured(r#""ext":"1","other":"2","EXT":"a/c""#), "ext"),
    ] {
        let event = event.unwrap();
        assert_eq!(Vec::from_iter(event.attributes().filter(|it| it.0 == name)), [(name, "a/c")]);
    }
    assert!(structured(r#""ab":"1","ba":"2""#).is_ok());
}

#[test]
fn control_characters_are_kept_and_never_sent_raw() {
    for (escape, header) in
        [("\\u0000", "a%00"), ("\\u001b", "a%1B"), ("\\u007f", "a%7F"), ("\\u0085", "a%C2%85")]
    {
        let event = through_kafka(&structured(&format!("\"subject\":\"a{escape}\"")).unwrap());
        assert_eq!(sent(&event, HeaderEncoding::Lenient)["ce-subject"], header);
        assert_refused(check_strictly(&event), "control characters");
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
