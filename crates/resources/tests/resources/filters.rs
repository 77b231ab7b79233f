use serde_json::{Value, json};
use switchyard_resources::{
    Filter, MAX_FILTER_DEPTH, MAX_FILTERS, Trigger, TriggerSettings, admit, from_value, manifest,
};

use crate::admission::{assert_refused, service};
use crate::{trigger, with};

fn in_spec(filters: Value) -> Value {
    with(trigger(), "spec filters", filters)
}

fn annotated(object: Value, name: &str, value: &Value) -> Value {
    with(object, &format!("metadata annotations switchyard.dev/{name}"), value.to_string().into())
}

fn nested(depth: usize) -> Value {
    (1..depth).fold(json!({"cel": "true"}), |inner, _| json!({"all": [inner]}))
}

#[test]
fn a_slip_is_refused_with_its_path_in_the_spec_and_in_the_annotation() {
    let cases = [
        (json!(null), "[0]: has no value"),
        (json!("type = 'a'"), "[0]: must be one filter"),
        (json!({"exact": null}), "[0].exact: has no value"),
        (json!({"cesql": null}), "[0].cesql: has no value"),
        (json!({"not": null}), "[0].not: has no value"),
        (json!({"any": null}), "[0].any: has no value"),
        (json!({"cesql": ""}), "[0].cesql: is empty"),
        (json!({"cel": " "}), "[0].cel: is empty"),
        (json!({"regex": {}}), "[0].regex: is empty"),
        (json!({"glob": {"type": ""}}), "[0].glob.type: is empty"),
        (json!({"exact": {"type": null}}), "[0].exact.type: has no value"),
        (json!({"exact": {"type": ["a"]}}), "[0].exact.type: must be a string, not a list"),
        (json!({"prefix": {"Type": "a"}}), "[0].prefix.Type: \"Type\" is not an attribute name"),
        (json!({"and": []}), "[0].and: unknown dialect; did you mean `all`?"),
        (json!({"not": {"or": []}}), "[0].not.or: unknown dialect; did you mean `any`?"),
        (json!({"all": [{}, {"exatc": {}}]}), "[0].all[1].exatc: unknown dialect; did you mean"),
        (json!({"all": {"exact": {}}}), "[0].all: must be a list of filters"),
        (json!({"not": [{}]}), "[0].not: must be one filter"),
        (json!({"exact": {}, "cel": "true"}), "[0]: has more than one dialect (exact, cel)"),
        (nested(MAX_FILTER_DEPTH + 1), ".all[0]: nests deeper than the limit"),
    ];
    for (filter, expected) in cases {
        assert_refused(in_spec(json!([filter])), None, expected);
        assert_refused(annotated(trigger(), "filters", &json!([filter])), None, expected);
    }
    assert_refused(in_spec(json!(vec![json!({}); MAX_FILTERS + 1])), None, "has 65 entries");
}

#[test]
fn knatives_empty_forms_and_the_deepest_nesting_are_admitted() {
    let filters = json!([
        {}, {"any": []}, {"not": {}}, {"exact": {}}, {"suffix": {"type": ""}},
        nested(MAX_FILTER_DEPTH),
    ]);
    let mut object = annotated(in_spec(filters.clone()), "filters", &filters);
    admit(&mut object, None).unwrap();
    let trigger: Trigger = from_value(&object).unwrap();
    assert_eq!(json!(trigger.spec.filters), filters);
    assert_eq!(TriggerSettings::of(&trigger).unwrap().filters, trigger.spec.filters);
}

#[test]
fn unquoted_scalars_are_kept_as_typed() {
    let text = "
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  annotations:
    switchyard.dev/route: 7
    switchyard.dev/route-order: -10
    switchyard.dev/fallback: true
    switchyard.dev/filters: |
      - any: [{not: {exact: {version: 1.10}}}, {cesql: TRUE}]
spec:
  filters:
    - any: [{not: {exact: {version: 1.10}}}, {cesql: TRUE}]
";
    let manifests = manifest::parse("t.yaml", text.as_bytes()).unwrap();
    let trigger: Trigger = from_value(&manifests[0].object).unwrap();
    let settings = TriggerSettings::of(&trigger).unwrap();
    let exact = Filter::Exact([("version".into(), "1.10".into())].into());
    let expected = [Filter::Any(vec![Filter::Not(exact.into()), Filter::Cesql("TRUE".into())])];
    assert_eq!((&trigger.spec.filters[..], &settings.filters[..]), (&expected[..], &expected[..]));
    assert_eq!((settings.route.as_deref(), settings.route_order), (Some("7"), -10));
    assert!(settings.fallback);
}

#[test]
fn a_selector_names_one_object_in_the_triggers_namespace() {
    let selecting = |selector| with(trigger(), "spec filter selector", selector);
    let changed = |field, value| with(service(), field, json!(value));
    let mut twice = annotated(selecting(service()), "selector", &changed("namespace", "shop"));
    admit(&mut twice, None).unwrap();
    for (object, expected) in [
        (annotated(twice, "selector", &changed("name", "other")), "differs from `spec.filter"),
        (selecting(changed("namespace", "other")), "selector.namespace: must be the Trigger's"),
        (selecting(changed("name", "")), "spec.filter.selector.name: is required"),
        (annotated(trigger(), "selector", &changed("uid", "u")), "selector].uid: unknown field"),
    ] {
        assert_refused(object, None, expected);
    }
}
