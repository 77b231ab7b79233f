use axum::body::Body;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::rig::*;

pub(crate) async fn open(node: &Node, path: &str) -> Body {
    let response = node.send("GET", path, String::new()).await;
    assert_eq!(response.status(), 200);
    response.into_body()
}

pub(crate) async fn next(watch: &mut Body) -> Option<Value> {
    let line = watch.frame().await?.unwrap().into_data().unwrap();
    Some(serde_json::from_slice(&line).unwrap())
}

fn from(object: &Value) -> String {
    let version = object["metadata"]["resourceVersion"].as_str().unwrap();
    format!("{CONFIG_MAPS}?watch=true&resourceVersion={version}")
}

#[tokio::test]
async fn a_watch_goes_on_from_a_list_or_any_event_and_ends_at_shutdown() {
    let (_disk, node) = start().await;
    node.create(config_map("before", json!({}))).await;
    let mut watch = open(&node, &from(&node.get(CONFIG_MAPS).await)).await;
    let (a, b) = (config_map("a", json!({})), config_map("b", json!({})));
    let (a, b) = tokio::join!(node.create(a), node.create(b));
    node.create(object("v1", "Service", "unrelated")).await;
    node.delete(&a).await;
    node.patch(&b, json!({"data": {"k": "v"}})).await;

    let mut events = Vec::new();
    for kind in ["ADDED", "ADDED", "DELETED", "MODIFIED"] {
        let event = next(&mut watch).await.unwrap();
        assert_eq!(event["type"], kind);
        events.push(event);
    }
    for pair in events.windows(2) {
        let mut resumed = open(&node, &from(&pair[0]["object"])).await;
        assert_eq!(next(&mut resumed).await.as_ref(), Some(&pair[1]));
    }
    node.control.shutdown().await;
    assert_eq!(next(&mut watch).await, None);
}

#[tokio::test]
async fn objects_enter_and_leave_a_selection() {
    let (_disk, node) = start().await;
    let made =
        node.create(with(config_map("a", json!({})), "metadata labels on", json!("y"))).await;
    let mut watch = open(&node, &format!("{CONFIG_MAPS}?watch=1&labelSelector=on%3Dy")).await;
    for value in ["n", "m", "y"] {
        node.patch(&made, json!({"metadata": {"labels": {"on": value}}})).await;
    }
    for kind in ["ADDED", "DELETED", "ADDED"] {
        assert_eq!(next(&mut watch).await.unwrap()["type"], kind);
    }
}

#[tokio::test]
async fn a_watch_that_the_history_has_left_behind_is_told_so() {
    let (disk, node) = start().await;
    let made = node.create(config_map("a", json!({}))).await;
    let mut idle = open(&node, &from(&made)).await;
    for digit in 0..10 {
        node.patch(&made, json!({"data": {"k": digit.to_string().repeat(600_000)}})).await;
    }
    assert_eq!(node.expect(410, "GET", &from(&made), &Value::Null).await["reason"], "Expired");
    assert_eq!(next(&mut idle).await.unwrap()["object"]["code"], 410);
    assert_eq!(next(&mut idle).await, None);

    // The ledger has been through snapshots by now.
    let last = node.get(&path_of(&made)).await;
    node.control.shutdown().await;
    assert!(disk.start(config()).await.get(&path_of(&made)).await == last);
}
