use serde_json::{Value, json};
use switchyard_resources::{
    API_VERSION, EventPolicy, ObjectMeta, POLICY_API_VERSION, admit, audience_of, from_value,
};

fn policy(spec: Value) -> Value {
    json!({
        "apiVersion": POLICY_API_VERSION, "kind": "EventPolicy",
        "metadata": {"name": "p", "namespace": "shop"}, "spec": spec,
    })
}

fn to_ref(api_version: &str, kind: &str) -> Value {
    json!({"to": [{"ref": {"apiVersion": api_version, "kind": kind, "name": "orders"}}]})
}

fn to_selector(field: &str, value: Value) -> Value {
    json!({"to": [{"selector": {"apiVersion": API_VERSION, "kind": "Broker", field: value}}]})
}

fn to_expression(operator: &str, key: &str, values: &[&str]) -> Value {
    to_selector("matchExpressions", json!([{"key": key, "operator": operator, "values": values}]))
}

#[test]
fn a_slip_in_a_policy_is_refused_by_its_path() {
    for (spec, expected) in [
        (json!({"filter": []}), "spec.filter: unknown field; did you mean `filters`?"),
        (json!({"from": {"sub": "a"}}), "spec.from: must be a list"),
        (json!({"from": [null]}), "spec.from[0]: must be a mapping"),
        (json!({"from": [{}]}), "spec.from[0]: needs exactly one"),
        (json!({"from": [{"sub": ""}]}), "spec.from[0].sub: is empty"),
        (json!({"from": [{"sub": "a*b"}]}), "`*` may only come last"),
        (json!({"from": [{"sub": "a\n"}]}), "control character"),
        (json!({"from": [{"ref": {"kind": "Trigger"}}]}), "spec.from[0].ref.apiVersion"),
        (json!({"from": vec![json!({"sub": "a"}); 257]}), "the limit is 256"),
        (json!({"to": [{}]}), "spec.to[0]: needs exactly one"),
        (json!({"to": [{"selector": {}}]}), "spec.to[0].selector.apiVersion: is required"),
        (to_ref(API_VERSION, "Brokers"), "did you mean `Broker`?"),
        (to_ref("v1", "Broker"), "must start with `eventing.knative.dev/`"),
        (to_selector("matchLabel", json!({})), "did you mean `matchLabels`?"),
        (to_expression("In", "tier", &[]), "needs at least one value"),
        (to_expression("Exists", "tier", &["a"]), "must be empty"),
        (to_expression("in", "tier", &["a"]), "did you mean `In`?"),
    ] {
        let errors = admit(&mut policy(spec), None).unwrap_err();
        assert!(errors[0].to_string().contains(expected), "{errors:?} lacks {expected}");
    }
}

#[test]
fn a_target_covers_by_name_or_by_labels() {
    let labels = [("tier".into(), "gold".into())].into();
    let orders = ObjectMeta { name: "orders".into(), labels, ..ObjectMeta::default() };
    for (spec, expected) in [
        (to_ref("eventing.knative.dev/v9", "broker"), true),
        (to_ref(API_VERSION, "KafkaSink"), false),
        (to_ref("messaging.knative.dev/v1", "Channel"), false),
        (to_selector("matchLabels", json!({})), true),
        (to_selector("matchLabels", json!({"tier": "gold"})), true),
        (to_selector("matchLabels", json!({"tier": "gold", "zone": "a"})), false),
        (to_expression("In", "tier", &["tin", "gold"]), true),
        (to_expression("In", "zone", &["gold"]), false),
        (to_expression("NotIn", "tier", &["gold"]), false),
        (to_expression("NotIn", "zone", &["gold"]), true),
        (to_expression("Exists", "zone", &[]), false),
        (to_expression("DoesNotExist", "zone", &[]), true),
    ] {
        let mut object = policy(spec);
        admit(&mut object, None).unwrap();
        let target = &from_value::<EventPolicy>(&object).unwrap().spec.to[0];
        assert_eq!(target.covers("Broker", &orders), expected, "{object}");
    }
    assert_eq!(audience_of("KafkaSink", "a", "b"), "eventing.knative.dev/kafkasink/a/b");
}

#[test]
fn an_invalid_policy_keeps_only_sound_targets() {
    let mut spec = to_ref(API_VERSION, "Broker");
    spec["from"] = json!([{"sub": "*"}, 7]);
    let salvaged = EventPolicy::salvaged(&policy(spec));
    assert_eq!((salvaged.spec.to.len(), salvaged.spec.from.len()), (1, 0));
    assert_eq!(salvaged.metadata.name, "p");
    for spec in [to_selector("matchLabel", json!({})), to_ref("v1", "Broker"), json!("to")] {
        assert_eq!(EventPolicy::salvaged(&policy(spec)).spec.to, []);
    }
}
