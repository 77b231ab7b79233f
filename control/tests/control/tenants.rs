//! What one namespace can use, and learn, of another's.

use serde_json::{Value, json};
use switchyard_control::{AuthorizationMode, ControlConfig, TopicGrants};
use switchyard_model::LogSpec;
use switchyard_storage::Storage;

use crate::rig::*;

const EXTERNAL: &str = "metadata annotations kafka.eventing.knative.dev/external.topic";

fn within(namespace: &str, object: Value) -> Value {
    with(object, "metadata namespace", json!(namespace))
}

fn external(name: &str, topic: &str) -> Value {
    with(broker(name), EXTERNAL, json!(topic))
}

fn on_kafka(topic_grants: TopicGrants) -> ControlConfig {
    ControlConfig { kafka_bootstrap: Some("one.test:9092".into()), topic_grants, ..config() }
}

async fn pin(node: &Node, broker: &Value, topic: &str) {
    let status = json!({"status": {"annotations": {"default.topic": topic}}});
    node.expect(200, "PATCH", &format!("{}/status", path_of(broker)), &status).await;
}

/// A Broker that is stored but has no log until its ConfigMap comes.
async fn waiting_broker(node: &Node, namespace: &str) -> Value {
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "later"});
    let made = node.create(within(namespace, with(broker("waiting"), "spec config", config))).await;
    node.reaches(&made, "ConfigNotFound").await
}

#[tokio::test]
async fn a_borrowed_login_reaches_only_granted_topics() {
    let disk = Disk::new().await;
    for name in ["ns.orders", "payroll"] {
        let spec = LogSpec {
            name: name.into(),
            partitions: 1,
            max_record_bytes: 1000,
            ..Default::default()
        };
        disk.storage.ensure_log(&spec).await.unwrap();
    }
    let grants = vec!["*={namespace}.*".parse().unwrap()];
    let node = disk.start(on_kafka(TopicGrants { grants, installation_logs_in: true })).await;
    let refused = async |broker, reason| {
        let made = node.reaches(&node.create(broker).await, reason).await;
        assert_eq!(node.broker_route(&made), None);
    };
    refused(external("named", "payroll"), "TopicNotAllowed").await;
    refused(external("internal", "__consumer_offsets"), "TopicReserved").await;
    refused(within("other", external("early", "ns.orders")), "TopicNotAllowed").await;
    node.ready(external("granted", "ns.orders")).await;

    let forged = waiting_broker(&node, "ns").await;
    pin(&node, &forged, "payroll").await;
    node.create(config_map("later", json!({}))).await;
    node.reaches(&forged, "TopicNotAllowed").await;

    let login = json!({"protocol": "SASL_PLAINTEXT", "user": "operator", "password": "private"});
    node.create(within("system", with(object("v1", "Secret", "login"), "stringData", login))).await;
    let settings = json!({"auth.secret.ref.name": "login", "bootstrap.servers": "two.test:9092"});
    for namespace in ["system", "other", "ns"] {
        node.create(within(namespace, config_map("kafka", settings.clone()))).await;
    }
    let configured = |broker, namespace: &str| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "kafka", "namespace": namespace});
        with(broker, "spec config", map)
    };
    refused(configured(external("shared", "payroll"), "system"), "TopicNotAllowed").await;
    refused(configured(broker("theirs"), "other"), "ConfigNotAllowed").await;
    // A tenant's own addresses never get the operator's Secret.
    refused(configured(broker("own"), "ns"), "SecretNotFound").await;

    let respelt = json!({"bootstrap.servers": "alias.test:9092"});
    node.create(within("third", config_map("kafka", respelt))).await;
    let anonymous = within("third", configured(external("anonymous", "payroll"), "third"));
    refused(anonymous, "TopicNotAllowed").await;
}

#[tokio::test]
async fn a_change_of_login_needs_the_right_to_the_topic_anew() {
    let disk = Disk::new().await;
    let name = "payroll".into();
    let spec = LogSpec { name, partitions: 1, max_record_bytes: 1000, ..Default::default() };
    disk.storage.ensure_log(&spec).await.unwrap();
    let node = disk.start(on_kafka(TopicGrants::default())).await;
    let shared = node.create(within("system", config_map("kafka", json!({})))).await;
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "kafka", "namespace": "system"});
    let made = node.ready(with(external("b", "payroll"), "spec config", map)).await;

    let login = json!({"protocol": "SASL_PLAINTEXT", "user": "operator", "password": "private"});
    node.create(within("system", with(object("v1", "Secret", "login"), "stringData", login))).await;
    node.patch(&shared, json!({"data": {"auth.secret.ref.name": "login"}})).await;
    node.reaches(&made, "TopicNotAllowed").await;
    assert_eq!(node.broker_route(&made).unwrap().cluster, None);
}

#[tokio::test]
async fn a_topic_pinned_for_another_namespace_is_taken() {
    let disk = Disk::new().await;
    let node = disk.start(on_kafka(TopicGrants::default())).await;
    let owner = waiting_broker(&node, "other").await;
    pin(&node, &owner, "knative-broker-other-waiting").await;
    let thief = node.create(external("b", "knative-broker-other-waiting")).await;
    node.reaches(&thief, "TopicInUse").await;
}

#[tokio::test]
async fn another_namespace_shows_only_public_addresses_and_chooses_only_its_own_audiences() {
    let disk = Disk::new().await;
    let authorization = Some(AuthorizationMode::default());
    let node = disk.start(ControlConfig { authorization, ..config() }).await;
    node.ready(broker("b")).await;
    let mine = "eventing.knative.dev/broker/ns/b";
    let addresses = [
        ("private", json!({})),
        ("login", json!({"url": "http://user:password@sink.test/"})),
        ("greedy", json!({"url": "http://sink.test/", "audience": mine})),
        ("fair", json!({"url": "http://sink.test/", "audience": "a.test/sink/other/fair"})),
    ];
    for (name, address) in addresses {
        node.create(within(
            "other",
            with(object("a.test/v1", "Sink", name), "status address", address),
        ))
        .await;
    }
    let to = async |name: &str, reason| {
        let sink =
            json!({"apiVersion": "a.test/v1", "kind": "Sink", "namespace": "other", "name": name});
        let made = node.create(with(trigger(name, "b"), "spec subscriber", json!({"ref": sink})));
        node.reaches(&made.await, reason).await
    };
    let mut messages = Vec::new();
    for name in ["absent", "private", "login"] {
        let refused = to(name, "DestinationNotFound").await;
        messages.push(condition(&refused, "Ready")["message"].to_string().replace(name, "NAME"));
    }
    assert!(messages.iter().all(|message| *message == messages[0]), "{messages:?}");
    to("greedy", "ForeignAudience").await;
    for (name, audience) in
        [("admin", "switchyard-admin"), ("api", "https://kubernetes.default.svc")]
    {
        let made =
            node.create(with(trigger(name, "b"), "spec subscriber audience", json!(audience)));
        node.reaches(&made.await, "ReservedAudience").await;
    }
    let fair = to("fair", "True").await;
    assert_eq!(node.routes.current().tokens().len(), 1);
    node.delete(&fair).await;
    let is_empty = async || node.routes.current().tokens().is_empty().then_some(());
    eventually("the tokens to go with their Trigger", is_empty).await;

    let sink = json!({"uri": "http://user:password@dead.test/hook?key=1", "audience": mine});
    let hub = within("other", with(broker("hub"), "spec delivery deadLetterSink", sink));
    let hub = with(hub, "metadata annotations switchyard.dev/allowed-namespaces", json!("ns"));
    let hub = node.ready(hub).await;
    let spec = json!({"brokerRef": {"namespace": "other", "name": "hub"}, "subscriber": {"uri": "http://sink.test/"}});
    let guest = node.create(with(trigger("guest", ""), "spec", spec)).await;
    node.reaches(&guest, "ForeignAudience").await;
    node.patch(&hub, json!({"spec": {"delivery": {"deadLetterSink": {"audience": null}}}})).await;
    assert_eq!(
        node.reaches(&guest, "True").await["status"]["deadLetterSinkUri"],
        "http://dead.test/"
    );
    let hidden =
        json!({"ref": {"apiVersion": "v1", "kind": "Service", "name": "hidden"}, "uri": null});
    node.patch(&hub, json!({"spec": {"delivery": {"deadLetterSink": hidden}}})).await;
    let status = node.reaches(&guest, "BrokerNotReady").await["status"].to_string();
    assert!(status.contains("its status says why") && !status.contains("hidden"), "{status}");
}
