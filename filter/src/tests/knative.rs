//! Triggers of Knative's class get what Knative's Kafka broker would have delivered.

use serde_json::{Value, json};

use super::{event, find, matcher, trigger};
use crate::{CompiledTrigger, explain};

/// Whether the rule matches on our class, and on Knative's. The index and `explain` must agree.
fn matches(mut rule: Value) -> [bool; 2] {
    let time = ("time", "2030-01-31T08:00:00.5+01:00");
    let input = event(&[("type", "order"), ("n", "abc"), ("city", "Zürich"), time], "");
    [false, true].map(|as_knative| {
        rule["as_knative"] = json!(as_knative);
        let triggers = [trigger("t", rule.clone())];
        let found = find(&matcher(&triggers), &input).slots == [0];
        assert_eq!(explain(&triggers, &input)[0].matched, found, "{rule}");
        found
    })
}

#[test]
fn an_empty_value_the_time_in_utc_and_an_encoded_header_match_too() {
    for (attributes, expected) in [
        (json!({"absent": "", "type": "order"}), [false, true]),
        (json!({"absent": "", "type": "other"}), [false, false]),
        (json!({"time": "2030-01-31T07:00:00.500Z"}), [false, true]),
        (json!({"time": "2030-01-31T08:00:00.5+01:00"}), [true, true]),
        (json!({"time": "2030-01-31T08:00:00.500Z"}), [false, false]),
        (json!({"city": "Z%C3%BCrich"}), [false, true]),
    ] {
        assert_eq!(matches(json!({ "attributes": attributes })), expected, "{attributes}");
    }
}

#[test]
fn cesql_errors_are_ignored_and_results_are_cast() {
    let passes = |source: &str| matches(json!({"filters": [{ "cesql": source }]}));
    for source in [
        "absent = 'x' OR type = 'order'",
        "NOT (absent = 'x')",
        "absent NOT LIKE 'x%'",
        "absent LIKE 'f%'",
        "absent IN ('x')",
        "absent XOR TRUE",
        "n = 0",
        "n < 1",
        "1 / 0 = 0",
        "2147483647 + 1 < 0",
        "LENGTH(absent) = 5",
        "LEFT(type, n) = ''",
        "LENGTH(type)",
        "'true'",
        "time = '2030-01-31T08:00:00.500+01:00'",
    ] {
        assert_eq!(passes(source), [false, true], "{source}");
    }
    for source in ["absent = 'x'", "absent != 'x'", "NOT absent", "NOT (TRUE AND absent)", "type"] {
        assert_eq!(passes(source), [false, false], "{source}");
    }
}

#[test]
fn the_index_rules_out_nothing_that_an_ignored_error_lets_pass() {
    let operands = ["type", "n", "absent", "time", "0", "1", "'abc'", "'false'", "FALSE"];
    let mut random = fastrand::Rng::with_seed(37);
    let mut test = || {
        let [left, right] = [(); 2].map(|()| random.choice(operands).unwrap());
        let tests = [format!("= {right}"), format!("IN ({right})"), "LIKE '%e'".into()];
        let joint = random.choice(["AND", "OR", "XOR"]).unwrap();
        (format!("{left} {}", random.choice(tests).unwrap()), joint)
    };
    let input = event(&[("type", "order"), ("n", "abc"), ("time", "2030-01-31T08:00:00Z")], "");
    for _ in 0..2000 {
        let ((left, joint), (right, _)) = (test(), test());
        let source = format!("({left}) {joint} ({right})");
        let route = trigger("t", json!({"as_knative": true, "filters": [{ "cesql": source }]}));
        let passes = CompiledTrigger::compile(&route).passes(&input);
        assert_eq!(find(&matcher(&[route]), &input).slots == [0], passes, "{source}");
    }
}
