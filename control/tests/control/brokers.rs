use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use switchyard_control::ControlConfig;
use switchyard_model::LogSpec;
use switchyard_storage::Storage;

use crate::rig::*;

const EXTERNAL: &str = "metadata annotations kafka.eventing.knative.dev/external.topic";

fn configured(name: &str, namespace: &str) -> Value {
    let config =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "kafka", "namespace": namespace});
    with(broker(name), "spec config", config)
}

fn as_on_kafka() -> ControlConfig {
    ControlConfig { kafka_bootstrap: Some("one.test:9092,two.test:9092".into()), ..config() }
}

async fn until_gone(disk: &Disk, log: &str) {
    eventually("the log to go", async || (!disk.has_log(log).await).then_some(())).await;
}

#[tokio::test]
async fn a_ready_broker_has_its_log_route_and_address() {
    let (disk, node) = start().await;
    let annotations = json!({"switchyard.dev/partitions": "3", "switchyard.dev/max-hops": "9"});
    let made = node.ready(with(broker("b"), "metadata annotations", annotations)).await;
    let route = node.broker_route(&made).unwrap();
    assert_eq!(made["status"]["address"]["url"], "http://ingress.test:8080/ns/b");
    assert_eq!(made["status"]["annotations"]["default.topic"], route.log);
    assert!(route.log.starts_with("yard.broker.ns.b."));
    assert_eq!((route.partitions, route.max_hops), (3, 9));
    assert_eq!(disk.storage.bounds(&route.log).await.unwrap().len(), 3);
    assert_eq!(route.dead_letters.retention, Some(Duration::from_secs(14 * 86_400)));

    node.patch(&made, json!({"metadata": {"annotations": {"switchyard.dev/partitions": "4"}}}))
        .await;
    eventually("a partition", async || node.broker_route(&made).filter(|it| it.partitions == 4))
        .await;
    let long = node.ready(broker(&"x".repeat(253))).await;
    assert_eq!(node.broker_route(&long).unwrap().log.len(), 249);
}

#[tokio::test]
async fn a_namesake_inherits_nothing() {
    let (disk, node) = start().await;
    let (first, subscribed) = (node.ready(broker("b")).await, node.ready(trigger("t", "b")).await);
    let old = node.broker_route(&first).unwrap();
    disk.storage.ensure_log(&old.dead_letters).await.unwrap();
    node.delete(&first).await;
    node.reaches(&subscribed, "BrokerDoesNotExist").await;
    assert!(node.broker_route(&first).is_none() && node.route(&subscribed).is_none());

    let new = node.broker_route(&node.ready(broker("b")).await).unwrap();
    node.reaches(&subscribed, "True").await;
    assert_ne!(new.log, old.log);
    assert_eq!(node.route(&subscribed).unwrap().broker, new.uid);
    until_gone(&disk, &old.log).await;
    until_gone(&disk, &old.dead_letters.name).await;
}

#[tokio::test]
async fn the_next_leader_finishes_a_deletion_even_of_a_log_that_never_had_a_route() {
    let (disk, node) = start().await;
    let routed = node.ready(broker("routed")).await;
    disk.storage.faults.lock().hanging = Some(".half.");
    let half = node.create(broker("half")).await;
    let logs = eventually("both logs", async || {
        Some(disk.storage.logs_given_to("ensure_log")).filter(|logs| logs.len() == 2)
    })
    .await;
    disk.storage.faults.lock().failing = Some("yard.");
    node.delete(&routed).await;
    node.delete(&half).await;
    eventually("the route to go", async || node.broker_route(&routed).is_none().then_some(()))
        .await;
    node.control.shutdown().await;
    assert!(disk.has_log(&logs[0]).await && disk.has_log(&logs[1]).await);

    *disk.storage.faults.lock() = Default::default();
    let _node = disk.start(config()).await;
    for log in logs {
        until_gone(&disk, &log).await;
    }
}

#[tokio::test]
async fn slow_and_failing_brokers_hold_up_no_other() {
    let (disk, node) = start().await;
    disk.storage.faults.lock().hanging = Some(".slow.");
    disk.storage.faults.lock().failing = Some(".sick.");
    node.create(broker("slow")).await;
    let (sick, waiting) =
        (node.create(broker("sick")).await, node.create(trigger("t", "sick")).await);
    join_all((0..100).map(|n| node.ready(broker(&format!("b{n}"))))).await;
    node.reaches(&sick, "StorageUnavailable").await;
    node.reaches(&waiting, "BrokerNotReady").await;

    disk.storage.faults.lock().failing = None;
    node.reaches(&waiting, "True").await;
}

#[tokio::test]
async fn a_route_outlasts_trouble_that_the_status_reports() {
    let disk = Disk::new().await;
    let node = disk.start(as_on_kafka()).await;
    let map = node.create(config_map("kafka", json!({"bootstrap.servers": "two.test:9092"}))).await;
    let (made, first) =
        (node.ready(configured("b", "ns")).await, node.ready(trigger("t", "b")).await);
    let routes = (node.broker_route(&made), node.route(&first));

    node.delete(&map).await;
    node.reaches(&made, "ConfigNotFound").await;
    node.reaches(&first, "BrokerNotReady").await;
    assert_eq!((node.broker_route(&made), node.route(&first)), routes);
    node.create(map).await;
    node.reaches(&first, "True").await;

    disk.storage.faults.lock().failing = Some(".b.");
    let second = node.create(trigger("u", "b")).await;
    node.reaches(&made, "StorageUnavailable").await;
    node.reaches(&second, "BrokerNotReady").await;
    assert_eq!((node.broker_route(&made), node.route(&first)), routes);
    disk.storage.faults.lock().failing = None;
    node.reaches(&second, "True").await;
}

#[tokio::test]
async fn on_kafka_a_config_that_cannot_be_honoured_is_not_ready() {
    let disk = Disk::new().await;
    let node = disk.start(as_on_kafka()).await;
    node.reaches(&node.create(configured("nosy", "neighbour")).await, "ConfigNotAllowed").await;
    let made = node.reaches(&node.create(configured("b", "system")).await, "ConfigNotFound").await;
    let map = config_map("kafka", json!({"auth.secret.ref.name": "s"}));
    let map = node.create(with(map, "metadata namespace", json!("system"))).await;
    node.reaches(&made, "SecretNotFound").await;
    node.create(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "system", "name": "s"},
        "stringData": {"protocol": "SASL_PLAINTEXT", "user": "tenant"},
    }))
    .await;
    node.reaches(&made, "InvalidSecret").await;
    node.patch(
        &map,
        json!({"data": {"auth.secret.ref.name": null, "default.topic.partitions": "x"}}),
    )
    .await;
    node.reaches(&made, "InvalidConfig").await;
    assert!(disk.storage.logs_given_to("ensure_log").is_empty());

    disk.storage.faults.lock().weak = Some(".b.");
    node.patch(&map, json!({"data": {"default.topic.partitions": "2"}})).await;
    assert_eq!(condition(&node.reaches(&made, "True").await, "Durable")["severity"], "Warning");
    assert_eq!(node.broker_route(&made).unwrap().partitions, 2);
}

#[tokio::test]
async fn a_broker_follows_its_topic_to_new_addresses_and_goes_nowhere_else() {
    let disk = Disk::new().await;
    let node = disk.start(as_on_kafka()).await;
    let servers = |servers: &str| json!({"bootstrap.servers": servers});
    let map = node.create(config_map("kafka", servers("elsewhere.test:1,ONE.test:9092"))).await;
    let made = node.ready(configured("b", "ns")).await;
    let first = node.broker_route(&made).unwrap();
    assert_eq!(first.cluster, None);

    node.patch(&map, json!({"data": servers("alias.test:9092")})).await;
    let moved = async || node.broker_route(&made).filter(|route| route.cluster.is_some());
    let second = eventually("the new address", moved).await;
    assert_eq!((&second.log, &second.incarnation), (&first.log, &first.incarnation));
    assert!(second.cluster.as_ref().unwrap().access.credentials.is_plain_text());

    // With the log gone, the new address stands for a cluster that never had it.
    let map = with(config_map("kafka", json!({})), "metadata namespace", json!("system"));
    let (map, made) = (node.create(map).await, node.ready(configured("c", "system")).await);
    let route = node.broker_route(&made).unwrap();
    disk.storage.delete_log(&route.log).await.unwrap();
    node.patch(&map, json!({"data": servers("other.test:9092")})).await;
    node.reaches(&made, "ClusterChanged").await;
    assert!(!disk.has_log(&route.log).await);
    assert_eq!(node.broker_route(&made), Some(route));
}

#[tokio::test]
async fn on_the_embedded_log_kafka_settings_are_noted_and_ignored() {
    let (_disk, node) = start().await;
    let made =
        node.ready(with(configured("b", "knative-eventing"), EXTERNAL, json!("orders"))).await;
    let note = condition(&made, "KafkaSettingsApplied")["message"].as_str().unwrap();
    assert!(note.contains("does not exist") && note.contains("external.topic"), "{note}");
    assert!(!node.broker_route(&made).unwrap().external);
}

#[tokio::test]
async fn an_external_topic_has_one_holder_and_outlives_it() {
    let disk = Disk::new().await;
    let node = disk.start(as_on_kafka()).await;
    let external = |name, topic: &str| with(broker(name), EXTERNAL, topic.into());
    node.reaches(&node.create(external("spy", "yard.broker.ns.b.0")).await, "TopicReserved").await;
    let first = node.reaches(&node.create(external("first", "orders")).await, "False").await;
    assert!(!disk.has_log("orders").await);
    let spec = LogSpec {
        name: "orders".into(),
        partitions: 1,
        max_record_bytes: 1000,
        ..Default::default()
    };
    disk.storage.ensure_log(&spec).await.unwrap();
    node.reaches(&first, "True").await;
    let second =
        node.reaches(&node.create(external("a-second", "orders")).await, "TopicInUse").await;

    node.control.shutdown().await;
    let node = disk.start(as_on_kafka()).await;
    assert!(node.broker_route(&second).is_none());
    node.delete(&first).await;
    node.reaches(&second, "True").await;
    assert_eq!(disk.storage.logs_given_to("forget_log"), ["orders"]);
    assert!(!disk.storage.logs_given_to("delete_log").contains(&"orders".into()));
}

#[tokio::test]
async fn a_log_that_is_lost_is_made_again_and_its_triggers_start_over() {
    let (disk, node) = start().await;
    let made = node.ready(broker("b")).await;
    let old = node.broker_route(&made).unwrap();
    disk.append(&old.log, 5).await;
    let first = node.ready(trigger("t", "b")).await;
    assert_eq!(node.route(&first).unwrap().rules[0].start(0), 5);

    disk.storage.delete_log(&old.log).await.unwrap();
    node.ready(trigger("u", "b")).await;
    assert_ne!(node.broker_route(&made).unwrap().incarnation, old.incarnation);
    assert_eq!(node.route(&first).unwrap().rules[0].start(0), 0);
}
