//! From EventPolicies and the default mode to what a Broker's route admits.

use serde_json::{Value, json};
use switchyard_control::{AuthorizationMode, ControlConfig};
use switchyard_resources::{API_VERSION, POLICY_API_VERSION};

use crate::rig::*;

const NEIGHBOURS: &str = "system:serviceaccount:ns:*";

fn with_mode(mode: AuthorizationMode) -> ControlConfig {
    ControlConfig { authorization: Some(mode), ..config() }
}

fn policy(name: &str, spec: Value) -> Value {
    with(object(POLICY_API_VERSION, "EventPolicy", name), "spec", spec)
}

/// Waits for a rule for each list of subjects and for the condition's reason, or else status.
async fn admits(node: &Node, broker: &Value, subjects: &[&[&str]], reason: &str) -> Value {
    eventually(&format!("the Broker to admit {subjects:?} with {reason}"), async || {
        let now = node.get(&path_of(broker)).await;
        let admission = node.broker_route(broker)?.admission.clone()?;
        let found: Vec<_> = admission.rules.iter().map(|rule| rule.subjects.clone()).collect();
        let told = condition(&now, "EventPoliciesReady");
        let told = told.get("reason").unwrap_or(&told["status"]);
        (found == subjects && told == reason).then_some(now)
    })
    .await
}

#[tokio::test]
async fn policies_replace_the_default_mode_even_while_they_are_not_ready() {
    let disk = Disk::new().await;
    let node = disk.start(with_mode(AuthorizationMode::default())).await;
    let gold = node.ready(with(broker("gold"), "metadata labels tier", json!("gold"))).await;
    let plain = node.ready(broker("plain")).await;
    assert_eq!(gold["status"]["address"]["audience"], "eventing.knative.dev/broker/ns/gold");
    assert_eq!(gold["status"]["addresses"][0], gold["status"]["address"]);
    admits(&node, &gold, &[&[NEIGHBOURS]], "DefaultAuthorizationMode").await;
    node.ready(with(policy("elsewhere", json!({})), "metadata namespace", json!("team"))).await;

    let selector =
        json!({"apiVersion": API_VERSION, "kind": "Broker", "matchLabels": {"tier": "gold"}});
    let named =
        json!({"apiVersion": "example.com/v1", "kind": "Feed", "name": "f", "namespace": "team"});
    let filters = json!([{"exact": {"type": "order"}}]);
    let from = json!([{"sub": "ann"}, {"ref": named}]);
    let spec = json!({"to": [{"selector": selector}], "from": from, "filters": filters});
    let feeds = node.create(policy("feeds", spec)).await;
    let absent = node.reaches(&feeds, "SubjectsNotResolved").await;
    let closed = admits(&node, &gold, &[], "EventPoliciesNotReady").await;
    assert_eq!(condition(&closed, "Ready")["status"], "True");
    admits(&node, &plain, &[&[NEIGHBOURS]], "DefaultAuthorizationMode").await;
    assert_eq!(absent["status"]["from"], Value::Null);

    let feed = with(object("example.com/v1", "Feed", "f"), "metadata namespace", json!("team"));
    let auth = json!({"serviceAccountName": "feed", "serviceAccountNames": ["*"]});
    node.create(with(feed, "status auth", auth)).await;
    let senders = ["ann", "system:serviceaccount:team:feed"];
    assert_eq!(node.reaches(&feeds, "True").await["status"]["from"], json!(senders));
    let open = admits(&node, &gold, &[&senders], "True").await;
    let listed = json!([{"apiVersion": POLICY_API_VERSION, "name": "feeds"}]);
    assert_eq!(open["status"]["policies"], listed);
    let admission = node.broker_route(&gold).unwrap().admission.clone().unwrap();
    assert_eq!(json!(admission.rules[0].filters), filters);

    node.patch(&plain, json!({"metadata": {"labels": {"tier": "gold"}}})).await;
    admits(&node, &plain, &[&senders], "True").await;
    let everywhere = node.create(policy("all", json!({"from": [{"sub": "ci:*"}]}))).await;
    admits(&node, &gold, &[&["ci:*"], &senders], "True").await;
    node.delete(&feeds).await;
    node.delete(&everywhere).await;
    admits(&node, &gold, &[&[NEIGHBOURS]], "DefaultAuthorizationMode").await;

    let bad = json!({"spec": {"filters": [{"cesql": "type ="}]}});
    let other = node.create(policy("other", json!({}))).await;
    let refusal = node.expect(422, "PATCH", &path_of(&other), &bad).await;
    assert!(refusal["message"].as_str().unwrap().contains("spec.filters[0].cesql"), "{refusal}");
}

#[tokio::test]
async fn a_sender_is_struck_off_while_the_broker_is_faulty() {
    let disk = Disk::new().await;
    // The embedded log would ignore the ConfigMap.
    let kafka_bootstrap = Some("kafka.test:9092".into());
    let config = ControlConfig { kafka_bootstrap, ..with_mode(AuthorizationMode::AllowAll) };
    let node = disk.start(config).await;
    let settings = node.create(config_map("c", json!({}))).await;
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "c"});
    let hub = node.ready(with(broker("b"), "spec config", reference)).await;
    admits(&node, &hub, &[&["*"]], "DefaultAuthorizationMode").await;
    node.patch(&settings, json!({"data": {"default.topic.partitions": "many"}})).await;
    node.reaches(&hub, "False").await;
    node.create(policy("nobody", json!({}))).await;
    admits(&node, &hub, &[&[]], "True").await;
}

#[tokio::test]
async fn the_oldest_policies_stay_in_force_beyond_the_limit() {
    let disk = Disk::new().await;
    let node = disk.start(with_mode(AuthorizationMode::DenyAll)).await;
    let hub = node.ready(broker("b")).await;
    admits(&node, &hub, &[], "DefaultAuthorizationMode").await;
    for index in 10..43 {
        node.create(policy(&format!("p{index}"), json!({"from": [{"sub": "ann"}]}))).await;
    }
    let full = admits(&node, &hub, &[&["ann"][..]; 32], "TooManyEventPolicies").await;
    assert!(condition(&full, "EventPoliciesReady")["message"].as_str().unwrap().ends_with(": p42"));
    let from: Vec<_> = (0..256).map(|index| json!({"sub": format!("{index:0500}")})).collect();
    node.reaches(&node.create(policy("large", json!({"from": from}))).await, "PolicyTooLarge")
        .await;
}

#[tokio::test]
async fn without_authentication_a_policy_closes_its_broker_and_both_say_so() {
    let (_disk, node) = start().await;
    let idle = node.create(policy("p", json!({"from": [{"sub": "ann"}]}))).await;
    node.reaches(&idle, "OIDCAuthenticationDisabled").await;
    let hub = node.ready(broker("b")).await;
    assert_eq!(condition(&hub, "EventPoliciesReady")["reason"], "OIDCAuthenticationDisabled");
    assert_eq!(hub["status"]["address"]["audience"], Value::Null);
    let admission = node.broker_route(&hub).unwrap().admission.clone().unwrap();
    assert!(admission.closed && admission.rules.is_empty());
}
