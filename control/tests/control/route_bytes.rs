//! The budget for the bytes of a namespace's routes, and each way in which a tenant can use it up.

use serde_json::{Value, json};
use switchyard_control::{AuthorizationMode, ControlConfig};
use switchyard_model::{MoveKind, MoveRequest};
use switchyard_resources::{DefaultQuotas, POLICY_API_VERSION, Quota};
use switchyard_revisions::append_move;

use crate::rig::*;

const OVER: &str = "QuotaExceeded";

fn budget(kib: u64) -> ControlConfig {
    let namespace = Quota { route_bytes: Some(kib * 1024), ..Quota::default() };
    ControlConfig { quotas: DefaultQuotas { namespace, ..Default::default() }, ..config() }
}

/// Nearly as long as a `uri` may be.
fn long(letter: &str) -> String {
    letter.repeat(8000)
}

fn long_address(letter: &str) -> Value {
    json!({"uri": format!("http://sink.test/{}", long(letter))})
}

fn with_long_sink(broker: Value) -> Value {
    with(broker, "spec delivery deadLetterSink", long_address("s"))
}

#[tokio::test]
async fn an_edit_that_does_not_fit_leaves_the_former_route_until_there_is_room() {
    let disk = Disk::new().await;
    let node = disk.start(budget(18)).await;
    node.ready(broker("b")).await;
    let hog = node.ready(with(trigger("hog", "b"), "spec subscriber", long_address("h"))).await;
    let made = node.ready(trigger("t", "b")).await;
    let former = node.route(&made).unwrap();

    let filter = json!({"attributes": {"type": long("f")}});
    let edit = json!({"filter": filter, "subscriber": {"uri": "http://new.test/"}});
    node.patch(&made, json!({ "spec": edit })).await;
    let refused = node.reaches(&made, OVER).await;
    let message = condition(&refused, "Ready")["message"].as_str().unwrap();
    assert!(message.contains("max-route-bytes is 18.0 KiB") && message.contains("delete"));
    let route = node.route(&made).unwrap();
    assert_eq!(route.rules, former.rules);
    assert_eq!(route.delivery.as_ref().unwrap().subscriber.url.expose(), "http://new.test/");

    let pause = json!({"annotations": {"switchyard.dev/paused": "true"}});
    let edit = json!({"filter": null, "subscriber": long_address("t")});
    node.patch(&made, json!({"metadata": pause, "spec": edit})).await;
    node.reaches(&made, OVER).await;
    let delivery = node.route(&made).unwrap().delivery.clone().unwrap();
    assert!(delivery.paused && delivery.subscriber.url.expose() == "http://new.test/");

    node.delete(&hog).await;
    node.reaches(&made, "True").await;
    assert_eq!(node.route(&made).unwrap().rules, former.rules);
}

#[tokio::test]
async fn an_inherited_value_counts_once_and_a_guest_pays_for_its_own_routes() {
    let disk = Disk::new().await;
    let node = disk.start(budget(18)).await;
    let open = json!({"switchyard.dev/allowed-namespaces": "*"});
    node.ready(with(with_long_sink(broker("b")), "metadata annotations", open)).await;
    let guest = |name| {
        let spec = json!({"brokerRef": {"namespace": "ns", "name": "b"}});
        let guest =
            with(with(trigger(name, ""), "spec", spec), "metadata namespace", json!("team"));
        with(guest, "spec subscriber uri", json!("http://sink.test/"))
    };
    for name in ["a", "b", "c"] {
        node.ready(guest(name)).await;
    }
    let large = node.create(with(guest("large"), "spec subscriber", long_address("g"))).await;
    node.reaches(&large, OVER).await;
    assert_eq!(node.route(&large), None);
    for name in ["a", "b", "c"] {
        let status = &node.ready(trigger(name, "b")).await["status"];
        assert_eq!(status["deadLetterSinkUri"], long_address("s")["uri"]);
    }
}

#[tokio::test]
async fn a_status_shows_only_the_host_of_a_very_long_address() {
    let (_disk, node) = start().await;
    node.ready(broker("b")).await;
    let url = &long_address("ab")["uri"];
    node.create(with(object("example.com/v1", "Feed", "f"), "status address url", url.clone()))
        .await;
    let named = json!({"ref": {"apiVersion": "example.com/v1", "kind": "Feed", "name": "f"}});
    let made = node.ready(with(trigger("t", "b"), "spec subscriber", named)).await;
    assert_eq!(made["status"]["subscriberUri"], "http://sink.test/");
    assert_eq!(condition(&made, "SubscriberResolved")["reason"], "TooLargeToShow");
    let route = node.route(&made).unwrap();
    assert_eq!(route.delivery.as_ref().unwrap().subscriber.url.expose(), url);
}

#[tokio::test]
async fn a_lower_budget_stops_nothing_that_works() {
    let (disk, node) = start().await;
    node.ready(with_long_sink(broker("b"))).await;
    let made = node.ready(trigger("t", "b")).await;
    node.control.shutdown().await;

    let node = disk.start(budget(1)).await;
    node.patch(&made, json!({"spec": {"filter": {"attributes": {"type": "a"}}}})).await;
    node.reaches(&made, "True").await;
    let late = [node.create(broker("late")).await, node.create(trigger("late", "b")).await];
    for object in &late {
        node.reaches(object, OVER).await;
    }
    let raised = json!({"name": "ns", "annotations": {"switchyard.dev/max-route-bytes": "1MiB"}});
    node.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": raised})).await;
    for object in &late {
        node.reaches(object, "True").await;
    }
}

#[tokio::test]
async fn a_sender_with_no_route_stores_no_tokens_and_a_policy_with_no_room_allows_nothing() {
    let disk = Disk::new().await;
    let authorization = Some(AuthorizationMode::default());
    let node = disk.start(ControlConfig { authorization, ..budget(16) }).await;
    let hub = node.ready(broker("b")).await;
    let sender = |name, broker| with(trigger(name, broker), "spec subscriber audience", json!("a"));
    let early = node.create(sender("early", "absent")).await;
    eventually("its tokens to be minted", async || {
        let now = node.get(&path_of(&early)).await;
        (condition(&now, "OIDCIdentityCreated")["status"] == "True").then_some(())
    })
    .await;
    assert!(node.routes.current().tokens().is_empty());
    node.ready(broker("absent")).await;
    node.reaches(&early, "True").await;
    assert_eq!(node.routes.current().tokens().len(), 1);

    let spec = json!({"from": [{"sub": "ann"}], "filters": [{"exact": {"type": long("ppp")}}]});
    node.ready(with(object(POLICY_API_VERSION, "EventPolicy", "long"), "spec", spec)).await;
    eventually("the policy to be refused", async || {
        let now = node.get(&path_of(&hub)).await;
        (condition(&now, "EventPoliciesReady")["reason"] == OVER).then_some(())
    })
    .await;
    assert_eq!(node.broker_route(&hub).unwrap().admission.as_ref().unwrap().rules, []);
}

#[tokio::test]
async fn replays_and_skips_may_take_twice_the_budget_and_no_more() {
    let disk = Disk::new().await;
    let node = disk.start(budget(16)).await;
    let hub = node.ready(broker("b")).await;
    let (hub, made) = (node.broker_route(&hub).unwrap(), node.ready(trigger("t", "b")).await);
    let table = node.routes.current();
    let mut numbers = Vec::new();
    // A partition takes 20 bytes.
    for partitions in [1000, 1001, 1] {
        let request = MoveRequest {
            broker: hub.uid.clone(),
            incarnation: hub.incarnation.clone(),
            trigger: None,
            as_of: table.revision,
            applied: 0,
            kind: MoveKind::Skip,
            offsets: vec![0..0; partitions],
            epochs: Vec::new(),
        };
        numbers.push(append_move(&*disk.storage, &table, &request).await.unwrap());
    }
    let taken = eventually("the last request to be taken up", async || {
        let taken = Vec::from_iter(node.route(&made)?.moves.iter().map(|it| it.number));
        taken.contains(&numbers[2]).then_some(taken)
    });
    assert_eq!(taken.await, [numbers[0], numbers[2]]);
}
