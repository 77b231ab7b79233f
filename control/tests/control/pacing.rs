//! The annotations that say in what order, how fast and from where a Trigger delivers.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use switchyard_model::{Batching, Order};
use switchyard_storage::Storage;

use crate::rig::*;

const ORDERED: &str = "kafka.eventing.knative.dev/delivery.order";
const START: &str = "switchyard.dev/start";

fn annotated(name: &str, annotations: Value) -> Value {
    with(trigger(name, "b"), "metadata annotations", annotations)
}

fn annotate(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

#[tokio::test]
async fn annotations_reach_the_route_and_raise_the_generation() {
    let (_disk, node) = start().await;
    node.ready(broker("b")).await;
    let annotations = json!({
        "switchyard.dev/order": "key", "switchyard.dev/max-in-flight": "5",
        "switchyard.dev/rate-limit": "0.5", "switchyard.dev/backoff-max": "PT3S",
        "switchyard.dev/paused": "true",
        "switchyard.dev/batch-size": switchyard_event::limits::MAX_BATCH_EVENTS.to_string(),
    });
    let made = node.ready(annotated("t", annotations)).await;
    let delivery = node.route(&made).unwrap().delivery.clone().unwrap();
    assert_eq!((delivery.order, delivery.paused), (Order::Key, true));
    assert_eq!(delivery.max_in_flight, Some(5));
    assert_eq!(delivery.interval, Some(Duration::from_secs(2)));
    assert_eq!(delivery.retry.backoff_max, Some(Duration::from_secs(3)));
    let size = switchyard_resources::MAX_BATCH_SIZE;
    assert_eq!(delivery.batching, Some(Batching { size, wait: Duration::from_millis(100) }));

    let both = annotate(json!({ORDERED: "ordered"}));
    let refusal = node.expect(422, "PATCH", &path_of(&made), &both).await;
    assert!(refusal["message"].as_str().unwrap().contains("keep one of them"), "{refusal}");
    let noted = node.patch(&made, annotate(json!({"team": "shop"}))).await;
    assert_eq!(noted["metadata"]["generation"], 1);
    let edit = annotate(json!({ORDERED: "ordered", "switchyard.dev/order": null}));
    assert_eq!(node.patch(&made, edit).await["metadata"]["generation"], 2);
    node.reaches(&made, "True").await;
    assert_eq!(node.route(&made).unwrap().delivery.as_ref().unwrap().order, Order::Partition);
}

#[tokio::test]
async fn start_places_the_first_filter_only_and_cannot_change() {
    let (disk, node) = start().await;
    let log = node.broker_route(&node.ready(broker("b")).await).unwrap().log.clone();
    disk.append(&log, 3).await;
    let stored = disk.storage.read(&log, 0, 2, 1).await.unwrap().records[0].timestamp;
    let between = Timestamp::from_millisecond(stored as i64 + 1).unwrap();
    eventually("the clock to move", async || (Timestamp::now() > between).then_some(())).await;
    disk.append(&log, 2).await;

    let between = between.to_string();
    let cases = [("latest", 5), ("earliest", 0), (&between, 3), ("1950-01-01T00:00:00+02:00", 0)];
    for (index, (start, offset)) in cases.into_iter().enumerate() {
        let made = node.ready(annotated(&format!("t{index}"), json!({START: start}))).await;
        node.patch(&made, json!({"spec": {"filter": {"attributes": {"type": "a"}}}})).await;
        node.reaches(&made, "True").await;
        let starts: Vec<_> =
            node.route(&made).unwrap().rules.iter().map(|it| it.start(0)).collect();
        assert_eq!(starts, [offset, 5], "{start}");
        let moved = annotate(json!({START: "2001-01-01T00:00:00Z"}));
        node.expect(422, "PATCH", &path_of(&made), &moved).await;
    }
}

#[tokio::test]
async fn a_start_in_the_future_is_waited_for() {
    let (disk, node) = start().await;
    let log = node.broker_route(&node.ready(broker("b")).await).unwrap().log.clone();
    let distant = node.create(annotated("distant", json!({START: "2999-01-01T00:00:00Z"}))).await;
    node.reaches(&distant, "WaitingForStart").await;
    assert!(node.route(&distant).is_none());

    let soon = Timestamp::now() + Duration::from_millis(500);
    let made = node.create(annotated("soon", json!({START: soon}))).await;
    disk.append(&log, 2).await;
    node.reaches(&made, "True").await;
    assert!(Timestamp::now() >= soon);
    let expected = disk.storage.offsets_at(&log, soon.as_millisecond() as u64).await.unwrap();
    assert_eq!(node.route(&made).unwrap().rules[0].from, expected);
}

#[tokio::test]
async fn partitions_are_not_added_under_an_ordered_trigger() {
    let (_disk, node) = start().await;
    let partitions = |count: &str| json!({"default.topic.partitions": count});
    let settings = node.create(config_map("settings", partitions("2"))).await;
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "settings"});
    let made = node.ready(with(broker("b"), "spec config", reference)).await;
    let ordered = node.ready(annotated("t", json!({ORDERED: "ordered"}))).await;

    let more = annotate(json!({"switchyard.dev/partitions": "3"}));
    let refusal = node.expect(422, "PATCH", &path_of(&made), &more).await;
    assert!(refusal["message"].as_str().unwrap().contains("Trigger t is ordered"), "{refusal}");

    node.patch(&settings, json!({"data": partitions("4")})).await;
    let held = eventually("the refusal", async || {
        let now = node.get(&path_of(&made)).await;
        (condition(&now, "PartitionsApplied")["reason"] == "OrderedTrigger").then_some(now)
    })
    .await;
    assert_eq!(condition(&held, "Ready")["status"], "True");
    assert_eq!(node.broker_route(&made).unwrap().partitions, 2);

    node.delete(&ordered).await;
    eventually("the partitions", async || {
        (node.broker_route(&made).unwrap().partitions == 4).then_some(())
    })
    .await;
}
