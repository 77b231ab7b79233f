use std::sync::Arc;

use serde_json::{Value, json};
use switchyard_event::EventBuilder;
use switchyard_model::SOURCE_ID_NOTE;

use super::{event, find, matcher, trigger};
use crate::{Candidate, FilterInput, check, explain};

fn order() -> FilterInput {
    let attributes = [
        ("type", "order"),
        ("source", "/shop"),
        ("note", ""),
        ("schemaurl", "urn:a"),
        ("datacontenttype", "text/plain; charset=utf-8"),
        ("knativebrokerttl", "9"),
    ];
    event(&attributes, "not JSON")
}

fn matches(rule: Value) -> bool {
    find(&matcher(&[trigger("t", rule)]), &order()).slots == [0]
}

fn attributes(attributes: Value) -> bool {
    matches(json!({"attributes": attributes}))
}

fn passes(filter: Value) -> bool {
    matches(json!({"filters": [filter]}))
}

#[test]
fn every_attribute_must_be_equal_and_an_empty_value_asks_for_presence() {
    assert!(attributes(json!({})));
    assert!(attributes(json!({"type": "order"})));
    assert!(!attributes(json!({"type": "Order"})));
    assert!(!attributes(json!({"type": "order", "subject": "x"})));
    assert!(attributes(json!({"type": "", "note": ""})));
    assert!(!attributes(json!({"subject": ""})));
}

#[test]
fn aliases_and_the_position_are_seen_and_the_hop_count_is_not() {
    assert!(attributes(json!({"dataschema": "urn:a", "datamediatype": "text/plain"})));
    assert!(attributes(json!({"knativekafkapartition": "2", "knativekafkaoffset": "7"})));
    assert!(!attributes(json!({"knativebrokerttl": ""})));
}

#[test]
fn empty_entries_are_true_and_empty_values_are_left_out() {
    for empty in [json!({}), json!({"any": []}), json!({"exact": {}}), json!({"cesql": ""})] {
        assert!(passes(empty.clone()));
        assert!(!passes(json!({"not": empty})));
    }
    assert!(passes(json!({"exact": {"subject": "", "type": "order"}})));
    assert!(!passes(json!({"prefix": {"subject": "", "type": "x"}})));
}

#[test]
fn not_inverts_a_cesql_failure_and_never_a_cel_one() {
    let (failing, no) = (json!({"cel": "data.total > 1"}), json!({"exact": {"type": "x"}}));
    assert!(passes(json!({"not": {"cesql": "missing = 'x'"}})));
    assert!(!passes(json!({"not": failing})));
    assert!(!passes(json!({"not": {"not": failing}})));
    assert!(!passes(json!({"not": {"any": [failing, no]}})));
    assert!(passes(json!({"any": [failing, {"exact": {"type": "order"}}]})));
}

#[test]
fn an_error_is_reported_for_its_trigger_alone() {
    let rules = [json!({"cel": "data.total > 1"}), json!({}), json!({"cesql": "missing > 1"})];
    let triggers = rules.map(|filter| trigger("t", json!({"filters": [filter]})));
    let found = find(&matcher(&triggers), &order());
    assert_eq!(found.slots, [1]);
    assert_eq!(found.errors.iter().map(|(slot, _)| *slot).collect::<Vec<_>>(), [0, 2]);
}

#[test]
fn a_rule_that_does_not_compile_matches_nothing() {
    assert!(!passes(json!({"not": {"regex": {"type": "("}}})));
}

#[test]
fn a_selector_goes_by_source_only_without_a_source_id() {
    let matcher = matcher(&[trigger("t", json!({"source": {"uid": "u", "names": ["/ping"]}}))]);
    let matches = |attributes: &[_]| find(&matcher, &event(attributes, "")).slots == [0];
    assert!(matches(&[("sourceid", "u"), ("source", "/other")]));
    assert!(matches(&[("source", "/ping")]));
    assert!(!matches(&[("sourceid", "old"), ("source", "/ping")]));
}

#[test]
fn a_former_uid_counts_only_from_the_ingress_and_for_a_listed_source() {
    let source = json!({"uid": "new", "former_uid": "old", "names": ["/ping"]});
    let matcher = matcher(&[trigger("t", json!({"source": source}))]);
    let supplied = |id, source| {
        let mut event = EventBuilder::default();
        event.attribute("sourceid", id).attribute("source", source).note(SOURCE_ID_NOTE, "true");
        find(&matcher, &FilterInput::new(Arc::new(Candidate::new(&event.build(), 0, 0)))).slots
            == [0]
    };
    assert!(supplied("old", "/ping"));
    assert!(!supplied("old", "/other"));
    assert!(!supplied("older", "/ping"));
    let claimed = event(&[("sourceid", "old"), ("source", "/ping")], "");
    assert!(find(&matcher, &claimed).slots.is_empty());
}

#[test]
fn check_names_the_place_and_the_limit() {
    let deep = (0..20).fold(json!({}), |inner, _| json!({"not": inner}));
    let glob = json!({"glob": {"type": "a*"}});
    for (filter, expected) in [
        (json!({"all": [{}, {"cesql": "type ="}]}), "all[1].cesql: line 1, column"),
        (json!({"not": {"glob": {"type": "a["}}}), "not.glob.type: line 1, column 2"),
        (json!({"regex": {"type": ""}}), "regex.type: is empty"),
        (json!({"glob": {}}), "glob: names no attribute"),
        (json!({"cel": ""}), "cel: is empty"),
        (deep, "at most 16 levels"),
        (
            json!({"any": vec![json!({}); 5000]}),
            "any[4095]: a Trigger's filters may have at most 4096",
        ),
        (json!({"any": vec![glob; 200]}), "at most 128 patterns"),
        (json!({"exact": {"type": "a".repeat(200_000)}}), "bytes of text"),
    ] {
        let error = check(&serde_json::from_value(filter).unwrap()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn explain_names_the_clause_and_the_value() {
    let reason = |rule| explain(&[trigger("t", rule)], &order()).remove(0).reason;
    assert_eq!(
        reason(json!({"filters": [{}, {"all": [{}, {"prefix": {"type": "x"}}]}]})),
        r#"filters[1].all[1].prefix.type: wants a value starting "x", but type is "order""#
    );
    assert_eq!(
        reason(json!({"attributes": {"subject": ""}})),
        "filter.attributes.subject: wants any value, but subject is absent"
    );
    assert_eq!(
        reason(json!({"filters": [{"not": {"glob": {"type": "o*"}}}]})),
        r#"filters[0].not: its filter passes (type is "order")"#
    );
    let failed = reason(json!({"filters": [{"cel": "data.total > 1"}]}));
    assert!(failed.starts_with("filters[0].cel: the expression failed") && failed.contains("JSON"));
}
