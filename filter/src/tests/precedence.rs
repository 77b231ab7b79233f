use std::sync::Arc;

use serde_json::json;
use switchyard_model::{Priority, Rule, RuleVersion, TriggerRoute};

use super::{event, event_at, find, matcher, trigger};
use crate::explain;
use crate::precedence::Contenders;

fn router() -> Vec<Arc<TriggerRoute>> {
    let rule = |prefix, claim| json!({"filters": [{"prefix": {"type": prefix}}], "claim": claim});
    vec![
        trigger("first", rule("abc", json!({"route": "r", "order": 1}))),
        trigger("second", rule("ab", json!({"route": "r", "order": 2}))),
        trigger("tied", rule("ab", json!({"route": "r", "order": 2}))),
        trigger("rest", rule("a", json!({"route": "r", "fallback": true}))),
        trigger("alone", rule("b", json!({}))),
        trigger("default", rule("", json!({"fallback": true}))),
    ]
}

#[test]
fn the_first_match_wins_and_fallbacks_get_the_rest() {
    let matcher = matcher(&router());
    let slots = |kind| find(&matcher, &event(&[("type", kind)], "")).slots;
    assert_eq!(["abc", "ab", "a", "b", "c"].map(slots), [&[0][..], &[1, 2], &[3], &[4], &[5]]);
}

#[test]
fn later_triggers_and_fallbacks_yield() {
    let matcher = matcher(&router());
    let yielding = [0, 1, 3, 4, 5].map(|slot| matcher.yielding_to([slot]));
    assert_eq!(yielding, [&[1, 2, 3, 5][..], &[3, 5], &[5], &[5], &[]]);
    assert_eq!(matcher.yielding_to([5, 3, 4, 2, 1]), [3, 5]);
}

#[test]
fn each_route_is_expanded_once() {
    let mut contenders = Contenders::default();
    let precedences = (0..100).map(|slot| {
        let route = Some(["even", "odd"][slot % 2].into());
        contenders
            .insert(slot, 0, &Priority { route, order: slot as i32, fallback: false })
            .precedence
    });
    let precedences = precedences.collect();
    contenders.insert(100, 0, &Priority { fallback: true, ..Priority::default() });
    let mut beaten = contenders.beaten_by(precedences);
    beaten.sort_unstable();
    assert_eq!(beaten, Vec::from_iter(2..=100));
}

#[test]
fn a_deleted_trigger_keeps_what_it_had_claimed() {
    let mut triggers = router();
    let alone = Arc::make_mut(&mut triggers[4]);
    let rule = Rule { matches_nothing: true, ..Rule::default() };
    alone.rules.push(RuleVersion { revision: 2, from: vec![10], epochs: vec![], rule });
    alone.deleted = true;
    let at = |offset| event_at(&[("type", "b")], Some(""), 0, offset);
    assert!(find(&matcher(&triggers), &at(9)).slots.is_empty());
    assert_eq!(find(&matcher(&triggers), &at(10)).slots, [5]);
    let reason = explain(&triggers, &at(9)).pop().unwrap().reason;
    assert!(reason.starts_with("claimed by shop/alone (since deleted)"), "{reason}");
}
