//! Quotas on the number of objects and the cost of filters, and how limits reach routes.

use serde_json::{Value, json};
use switchyard_control::ControlConfig;
use switchyard_resources::{DefaultQuotas, Quota, QuotaScope};

use crate::rig::*;

const OVER: &str = "QuotaExceeded";

fn limited(namespace: &str, broker: &str) -> ControlConfig {
    let quotas = DefaultQuotas {
        namespace: Quota::parse(namespace, QuotaScope::Namespace).unwrap(),
        broker: Quota::parse(broker, QuotaScope::Broker).unwrap(),
    };
    ControlConfig { quotas, ..config() }
}

fn option(object: Value, name: &str, value: &str) -> Value {
    with(object, &format!("metadata annotations switchyard.dev/{name}"), json!(value))
}

fn namespace() -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ns"}})
}

async fn refused(node: &Node, object: Value, cause: &str) -> Value {
    let object = node.reaches(&node.create(object).await, OVER).await;
    let message = condition(&object, "Ready")["message"].as_str().unwrap();
    assert!(message.contains(cause), "{message}");
    object
}

#[tokio::test]
async fn those_that_work_keep_working_and_newcomers_wait_for_room() {
    let (disk, node) = start().await;
    let first = node.ready(broker("y")).await;
    let second = node.ready(broker("z")).await;
    let triggers = [node.ready(trigger("y", "z")).await, node.ready(trigger("z", "z")).await];
    node.control.shutdown().await;
    let node = disk.start(limited("max-brokers=1,max-triggers=1", "")).await;
    let late_broker = refused(&node, broker("a"), "max-brokers is 1").await;
    let late_trigger = refused(&node, trigger("a", "z"), "max-triggers is 1").await;
    node.control.shutdown().await;

    // By their names, those that wait are reconciled first.
    let node = disk.start(limited("max-brokers=2,max-triggers=2", "")).await;
    for object in triggers.iter().chain([&first, &second]) {
        node.reaches(object, "True").await;
    }
    assert_eq!((node.broker_route(&late_broker), node.route(&late_trigger)), (None, None));
    node.delete(&first).await;
    node.reaches(&late_broker, "True").await;
    node.delete(&triggers[0]).await;
    node.reaches(&late_trigger, "True").await;

    let third = refused(&node, trigger("third", "z"), "max-triggers is 2").await;
    node.create(option(namespace(), "max-triggers", "3")).await;
    node.reaches(&third, "True").await;
}

#[tokio::test]
async fn a_guest_is_charged_to_its_own_namespace_and_to_the_broker() {
    let disk = Disk::new().await;
    let node = disk.start(limited("max-triggers=1", "")).await;
    let hub = option(option(broker("b"), "allowed-namespaces", "*"), "max-triggers", "2");
    let hub = node.ready(hub).await;
    let guest = |namespace: &str, name| {
        let reference = json!({"namespace": "ns", "name": "b"});
        let spec = json!({"brokerRef": reference, "subscriber": {"uri": "http://sink.test/"}});
        with(with(trigger(name, ""), "spec", spec), "metadata namespace", json!(namespace))
    };
    let first = node.ready(guest("team", "one")).await;
    let team = with(namespace(), "metadata name", json!("team"));
    node.create(option(team, "byte-rate-limit", "5")).await;
    let quota = eventually("its rates", async || node.route(&first)?.guest_quota.clone()).await;
    assert_eq!(quota.namespace.bytes_per_second, Some(5));
    refused(&node, guest("team", "two"), "namespace team").await;
    node.ready(trigger("own", "b")).await;
    let waiting = refused(&node, guest("other", "one"), "Broker b").await;
    node.patch(&hub, option(json!({}), "allowed-namespaces", "other")).await;
    node.reaches(&waiting, "True").await;
}

#[tokio::test]
async fn an_edit_that_costs_too_much_leaves_the_old_filter_collecting() {
    let disk = Disk::new().await;
    let node = disk.start(limited("max-filter-cost=100", "")).await;
    node.ready(broker("b")).await;
    let unindexed = json!([{"cesql": "LENGTH(type) > 3"}]);
    let (one, two) = (node.ready(trigger("one", "b")).await, node.ready(trigger("two", "b")).await);
    let before = node.route(&one).unwrap().rules.clone();
    node.patch(&one, json!({"spec": {"filters": unindexed}})).await;
    node.reaches(&one, OVER).await;
    assert_eq!(node.route(&one).unwrap().rules, before);
    node.delete(&two).await;
    node.reaches(&one, "True").await;
    refused(&node, trigger("three", "b"), "filters that cost 1: its max-filter-cost is 100").await;

    let many: serde_json::Map<_, _> = (0..257).map(|n| (format!("a{n}"), json!("x"))).collect();
    for attributes in [many.into(), json!({"type": "x".repeat(70_000)})] {
        let huge = with(trigger("huge", "b"), "spec filter attributes", attributes);
        let answer = node.expect(422, "POST", TRIGGERS, &huge).await;
        assert!(answer["message"].to_string().contains("the limit is"), "{answer}");
    }
}

#[tokio::test]
async fn a_broker_can_neither_raise_its_limits_nor_keep_old_ones_by_being_broken() {
    let disk = Disk::new().await;
    // The embedded log would pass over a bad ConfigMap.
    let kafka_bootstrap = Some("kafka:9092".into());
    let ceiling = limited("", "byte-rate-limit=1000,rate-limit=1000");
    let node = disk.start(ControlConfig { kafka_bootstrap, ..ceiling }).await;
    let greedy = option(option(broker("b"), "byte-rate-limit", "1GB"), "rate-limit", "1");
    let settings = node.create(config_map("c", json!({}))).await;
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "c"});
    let greedy = node.ready(with(greedy, "spec config", reference)).await;
    let quota = || *node.broker_route(&greedy).unwrap().quota.clone().unwrap();
    assert_eq!(quota().broker.bytes_per_second, Some(1000));
    assert_eq!(quota().broker.event_interval, Some(std::time::Duration::from_secs(1)));

    node.patch(&settings, json!({"data": {"default.topic.partitions": "many"}})).await;
    node.reaches(&greedy, "False").await;
    let slip = option(namespace(), "rate-limit", "fast");
    node.expect(422, "POST", "/api/v1/namespaces", &slip).await;
    node.create(option(namespace(), "byte-rate-limit", "5")).await;
    eventually("the new quota", async || quota().namespace.bytes_per_second).await;
}
