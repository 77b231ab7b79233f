//! Limits hold for a whole rule, however it is split into entries.

use serde_json::{Value, json};
use switchyard_resources::Filter;

use super::{event, find, matcher, trigger};
use crate::{check_all, explain};

#[test]
fn entries_share_the_limits_on_size() {
    for (entry, count, expected) in [
        (json!({"any": vec![json!({}); 3000]}), 2, "4096 clauses"),
        (json!({"any": vec![json!({"glob": {"type": "a*"}}); 100]}), 2, "128 patterns"),
        (json!({"exact": {"type": "a".repeat(100_000)}}), 2, "bytes of text"),
        (json!({"regex": {"type": "[a-z]{1200}"}}), 120, "bytes of compiled patterns"),
        (json!({"cel": "ce.type.matches('[a-z]{1200}')"}), 120, "bytes of compiled patterns"),
    ] {
        let filters = vec![serde_json::from_value::<Filter>(entry).unwrap(); count];
        let (at, error) = check_all(&filters).unwrap_err();
        assert!(at > 0 && error.message.contains(expected), "{at}: {error}");
        let triggers = [trigger("t", json!({"filters": filters}))];
        assert!(explain(&triggers, &event(&[], ""))[0].reason.contains(expected));
    }
}

#[test]
fn entries_share_one_budget_of_steps_and_triggers_do_not() {
    let input = event(&[("type", &"a".repeat(60_000))], "");
    let any = "_".repeat(100);
    for entry in [
        json!({"regex": {"type": "^a{50}"}}),
        json!({"not": {"glob": {"type": format!("b{}", "?".repeat(100))}}}),
        json!({"cesql": format!("type LIKE '%{any}%'")}),
        json!({"not": {"cesql": format!("type LIKE 'b%{any}%'")}}),
        json!({"cel": "ce.type.matches('^a{50}')"}),
    ] {
        let of = |count| trigger("t", json!({"filters": Value::from(vec![entry.clone(); count])}));
        let triggers = [of(2), of(4), of(2)];
        let found = find(&matcher(&triggers), &input);
        assert_eq!(found.slots, [0, 2], "{entry}");
        assert_eq!(found.errors[0].1.0, "the filter took more than 1000000 steps");
        assert!(explain(&triggers, &input)[1].reason.contains("1000000 steps"), "{entry}");
    }
}

#[test]
fn alternating_operators_are_refused_or_still_match() {
    let chain = |pairs| json!({"cesql": "EXISTS a AND EXISTS b OR ".repeat(pairs) + "EXISTS c"});
    let (_, error) = check_all(&[serde_json::from_value(chain(650)).unwrap()]).unwrap_err();
    assert!(error.message.contains("64 levels"), "{error}");
    let matcher = matcher(&[trigger("t", json!({"filters": [chain(30)]}))]);
    assert_eq!(find(&matcher, &event(&[("a", ""), ("c", "")], "")).slots, [0]);
}
