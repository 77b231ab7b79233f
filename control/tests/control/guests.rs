//! Triggers whose Broker is in another namespace.

use serde_json::{Value, json};

use crate::rig::*;

const ALLOWED: &str = "switchyard.dev/allowed-namespaces";

fn guest() -> Value {
    let reference = json!({"namespace": "ns", "name": "b"});
    let spec = json!({"brokerRef": reference, "subscriber": {"uri": "http://sink.test/"}});
    let object = with(with(trigger("t", ""), "spec", spec), "metadata namespace", json!("team"));
    with(object, "metadata annotations switchyard.dev/route", json!("main"))
}

fn allowing(list: Value) -> Value {
    json!({"metadata": {"annotations": {ALLOWED: list}}})
}

#[tokio::test]
async fn a_guest_reads_only_while_the_owner_allows_it() {
    let (disk, node) = start().await;
    let guest = node.create(guest()).await;
    node.reaches(&guest, "BrokerNotShared").await;
    let sink = with(
        object("example.com/v1", "Sink", "dead"),
        "status address url",
        json!("http://dead.test/"),
    );
    node.create(sink).await;
    let sink = json!({"apiVersion": "example.com/v1", "kind": "Sink", "name": "dead"});
    let hub = node.ready(with(broker("b"), "spec delivery deadLetterSink ref", sink)).await;
    let log = node.broker_route(&hub).unwrap().log.clone();
    let refused = node.reaches(&guest, "BrokerNotShared").await;
    assert_eq!(refused["status"]["deadLetterSinkUri"], Value::Null);
    assert_eq!(node.route(&guest), None);

    disk.append(&log, 2).await;
    node.patch(&hub, allowing(json!("other, team"))).await;
    let admitted = node.reaches(&guest, "True").await;
    assert_eq!(admitted["status"]["deadLetterSinkUri"], "http://dead.test/");
    let first = node.route(&guest).unwrap().rules[0].clone();
    assert_eq!((&first.from[..], first.rule.claim.route.as_deref()), (&[2][..], Some("team/main")));

    disk.append(&log, 3).await;
    node.patch(&hub, allowing(json!("other"))).await;
    node.reaches(&guest, "BrokerNotShared").await;
    let route = node.route(&guest).unwrap();
    assert_eq!((&route.delivery, &route.rules[0]), (&None, &first));
    assert!(route.rules[1].rule.matches_nothing && route.rules[1].from == [5]);

    disk.append(&log, 1).await;
    node.patch(&hub, allowing(json!("*"))).await;
    node.reaches(&guest, "True").await;
    let route = node.route(&guest).unwrap();
    assert!(route.delivery.is_some());
    assert_eq!((&route.rules[2].rule, &route.rules[2].from[..]), (&first.rule, &[5][..]));
}
