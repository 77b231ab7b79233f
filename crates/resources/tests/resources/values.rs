use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use switchyard_resources::{
    BackoffPolicy, BrokerConfig, BrokerSettings, Condition, ConditionStatus, Conditions,
    EffectiveDelivery, IsoDuration, READY, collection_path, from_value, plural_of,
};

use crate::{broker, trigger, with};

#[test]
fn durations_are_iso_8601() {
    let day = 86_400_000;
    let valid = [("PT0.2S", 200), ("PT1H30M", 5_400_000), ("P1W", 7 * day), ("P1Y1M", 395 * day)];
    for (text, millis) in valid {
        assert_eq!(text.parse::<IsoDuration>().unwrap().duration(), Duration::from_millis(millis));
    }
    let invalid = [
        ("200ms", "`PT0.2S`"),
        ("P5S", "`PT5S`"),
        ("5", "such as"),
        ("", "such as"),
        ("-PT1S", "negative"),
        ("P19998Y", "100 years"),
        ("PT99999999999999999999999S", "such as"),
    ];
    for (text, expected) in invalid {
        let error = text.parse::<IsoDuration>().unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

fn effective(of_trigger: Value, of_broker: Value) -> EffectiveDelivery {
    EffectiveDelivery::of(
        &from_value(&with(trigger(), "spec delivery", of_trigger)).unwrap(),
        &from_value(&with(broker(), "spec delivery", of_broker)).unwrap(),
    )
}

#[test]
fn a_triggers_delivery_replaces_its_brokers_whole() {
    let shipped = effective(Value::Null, Value::Null);
    assert_eq!((shipped.retries, shipped.backoff_delay), (10, Duration::from_millis(200)));
    assert_eq!(shipped.timeout, Duration::from_secs(600));

    let of_broker =
        json!({"retry": 2, "backoffPolicy": "linear", "deadLetterSink": {"uri": "http://a/"}});
    let inherited = effective(Value::Null, of_broker.clone());
    assert_eq!((inherited.retries, inherited.backoff_policy), (2, BackoffPolicy::Linear));
    assert!(inherited.dead_letter_sink.is_some());

    let own = effective(json!({"retryAfterMax": "PT0S"}), of_broker);
    assert_eq!(own, EffectiveDelivery { retries: 0, ..shipped });
}

#[test]
fn ready_repeats_the_first_failure_and_times_move_with_the_status() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let mut conditions = Conditions::default();
    let weak = Condition::failed("Durable", "OneReplica", "").warning();
    conditions
        .update(vec![Condition::ok("A"), Condition::unknown("B", "Waiting", ""), weak], at(1));
    assert_eq!(conditions.get(READY).unwrap().status, ConditionStatus::Unknown);

    conditions.set(Condition::failed("C", "Missing", "no such thing"), at(2));
    assert_eq!(conditions.get(READY).unwrap().reason, "Missing");

    conditions.set(Condition::ok("B"), at(3));
    assert_eq!(conditions.get(READY).unwrap().last_transition_time, Some(at(2)));
    conditions.set(Condition::ok("C"), at(4));
    assert!(conditions.is_ready());
    assert_eq!(conditions.get(READY).unwrap().last_transition_time, Some(at(4)));
    assert_eq!(conditions.get("A").unwrap().last_transition_time, Some(at(1)));
}

#[test]
fn broker_annotations_are_typed() {
    let annotations = json!({"switchyard.dev/partitions": "4", "switchyard.dev/retention": "PT1H"});
    let broker = from_value(&with(broker(), "metadata annotations", annotations)).unwrap();
    let expected = BrokerSettings {
        partition_by: "partitionkey".into(),
        partitions: Some(4),
        retention: Some(Duration::from_secs(3600)),
        max_hops: 255,
        external_topic: None,
    };
    assert_eq!(BrokerSettings::of(&broker).unwrap(), expected);
}

#[test]
fn every_key_of_a_config_map_is_optional_and_checked() {
    assert_eq!(BrokerConfig::of(&json!({})).unwrap(), BrokerConfig::default());
    let data = json!({
        "bootstrap.servers": "a:9092, b:9092,", "default.topic.replication.factor": "3",
        "default.topic.config.retention.ms": "60000", "channel-template-spec": "kind: Other",
    });
    let config = BrokerConfig::of(&json!({"data": data})).unwrap();
    assert_eq!(config.bootstrap_servers, ["a:9092", "b:9092"]);
    assert_eq!((config.partitions, config.replication_factor), (None, Some(3)));
    assert_eq!(config.retention, Some(Duration::from_secs(60)));
    assert_eq!(config.topic_config["retention.ms"], "60000");

    let errors = BrokerConfig::of(&json!({"data": {"default.topic.partitions": "0"}})).unwrap_err();
    assert_eq!(errors[0].path, "data[default.topic.partitions]");
}

#[test]
fn paths_follow_kubernetes() {
    let plurals = ["Broker", "EventPolicy", "Gateway", "Ingress", "Endpoints"].map(plural_of);
    assert_eq!(plurals, ["brokers", "eventpolicies", "gateways", "ingresses", "endpoints"]);
    assert_eq!(collection_path("v1", "secrets", Some("a")), "/api/v1/namespaces/a/secrets");
    assert_eq!(collection_path("g.dev/v1", "things", None), "/apis/g.dev/v1/things");
}
