use serde_json::{Value, json};
use switchyard_control::{ControlConfig, ServiceAddress};
use switchyard_model::Endpoint;

use crate::rig::*;

fn reference(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"ref": {"apiVersion": api_version, "kind": kind, "name": name}})
}

fn to(name: &str, subscriber: Value) -> Value {
    with(trigger(name, "b"), "spec subscriber", subscriber)
}

async fn endpoint(node: &Node, name: &str, subscriber: Value) -> Endpoint {
    let route = node.route(&node.ready(to(name, subscriber)).await).unwrap();
    route.delivery.clone().unwrap().subscriber
}

#[tokio::test]
async fn a_trigger_keeps_its_place_while_its_service_is_missing() {
    let (disk, node) = start().await;
    let log = node.broker_route(&node.ready(broker("b")).await).unwrap().log.clone();
    let made = node.create(to("t", reference("v1", "Service", "web"))).await;
    node.reaches(&made, "ServiceNotFound").await;
    let waiting = node.route(&made).unwrap();
    assert_eq!(waiting.delivery, None);

    disk.append(&log, 2).await;
    let service = node.create(object("v1", "Service", "web")).await;
    let ready = node.reaches(&made, "True").await;
    assert_eq!(ready["status"]["subscriberUri"], "http://web.ns.svc.cluster.local");
    assert_eq!(node.route(&made).unwrap().rules, waiting.rules);

    node.delete(&service).await;
    assert!(node.reaches(&made, "ServiceNotFound").await["status"]["subscriberUri"].is_null());
    assert_eq!(node.route(&made).unwrap(), waiting);
}

#[tokio::test]
async fn service_flags_come_first_and_the_namespaced_one_wins() {
    let flags = ["ns/web=http://own.test/a/", "web=http://any.test", "api=http://api.test:1"];
    let services = flags.iter().map(|flag| flag.parse().unwrap()).collect();
    let disk = Disk::new().await;
    let node = disk.start(ControlConfig { services, ..config() }).await;
    node.create(broker("b")).await;
    node.create(object("v1", "Service", "api")).await;
    let web = with(reference("v1", "Service", "web"), "uri", json!("b?c=d"));
    assert_eq!(endpoint(&node, "t", web).await.url.expose(), "http://own.test/a/b?c=d");
    assert_eq!(
        endpoint(&node, "u", reference("v1", "Service", "api")).await.url.expose(),
        "http://api.test:1/"
    );
    for bad in ["web", "=http://a", "a/b/c=http://a", "/a=http://a", "a=ftp://a", "a=b"] {
        assert!(bad.parse::<ServiceAddress>().is_err(), "{bad}");
    }
}

#[tokio::test]
async fn an_addressable_is_followed_and_its_certificates_are_checked() {
    let (_disk, node) = start().await;
    node.create(broker("b")).await;
    let sink = reference("sinks.test/v1", "Sink", "s");
    let made = node.reaches(&node.create(to("t", sink.clone())).await, "DestinationNotFound").await;
    let target = node.create(object("sinks.test/v1", "Sink", "s")).await;
    node.reaches(&made, "NotAddressable").await;

    let junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    node.patch(&target, json!({"status": {"address": {"url": "https://s.test", "CACerts": junk}}}))
        .await;
    node.reaches(&made, "InvalidCACerts").await;
    let pem = rcgen::generate_simple_self_signed(["s.test".to_owned()]).unwrap().cert.pem();
    let addresses = json!([
        {"name": "https", "url": "https://s.test/1", "CACerts": pem},
        {"name": "http", "url": "http://s.test/2"},
    ]);
    node.patch(&target, json!({"status": {"addresses": addresses}})).await;
    let status = node.reaches(&made, "True").await["status"].take();
    assert_eq!(
        (&status["subscriberUri"], &status["subscriberCACerts"]),
        (&json!("https://s.test/1"), &json!(pem))
    );
    assert_eq!(
        endpoint(&node, "u", with(sink, "ref address", json!("http"))).await.url.expose(),
        "http://s.test/2"
    );
}

#[tokio::test]
async fn our_own_brokers_are_known_by_reference_and_by_url() {
    let (_disk, node) = start().await;
    let own = |name| reference("eventing.knative.dev/v1", "Broker", name);
    // Each is the other's dead-letter sink, so neither may wait for the other to be Ready.
    let first = node.create(with(broker("b"), "spec delivery deadLetterSink", own("c"))).await;
    node.reaches(&first, "DestinationNotFound").await;
    node.ready(with(broker("c"), "spec delivery deadLetterSink", own("b"))).await;

    let by_reference = endpoint(&node, "t", own("c")).await;
    assert_eq!(
        (by_reference.url.expose(), by_reference.own_broker),
        ("http://ingress.test:8080/ns/c", true)
    );
    assert!(
        endpoint(&node, "u", json!({"uri": "http://ingress.test:8080/ns/c/"})).await.own_broker
    );
    assert!(
        !endpoint(&node, "v", json!({"uri": "http://ingress.test:9090/ns/c"})).await.own_broker
    );
    for (name, port, is_ours) in [("w", 8080, true), ("x", 9090, false)] {
        let uri = format!("http://ingress.test:{port}/other/kafkasinks/s");
        let sink = endpoint(&node, name, json!({ "uri": uri })).await;
        assert_eq!((sink.own_broker, sink.own_sink), (false, is_ours));
    }
}
