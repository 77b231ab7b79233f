//! Triggers of other namespaces, host names, Events and the live status.

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{
    ClosedPort, Context, Inlet, Message, Reply, Resource, Subscriber, condition, ensure_eq,
    eventually, numbered,
};

use super::objects::wait_refused;

pub(super) async fn a_guest_needs_consent(cx: &Context) -> Result<()> {
    let (subscriber, team) = (Subscriber::accepting()?, format!("{}-team", cx.namespace));
    let mut reference = cx.broker().reference();
    reference["namespace"] = json!(cx.namespace);
    let spec = json!({ "brokerRef": reference, "subscriber": { "uri": subscriber.url } });
    let guest = Resource::trigger(&team, "guest", "", "").field("spec", spec);
    let inlet = cx.open(&cx.broker()).await?;
    cx.apply(&guest).await?;
    wait_refused(cx, &guest, "BrokerNotShared").await?;
    inlet.send(Message::event("private")).await?;

    cx.apply(&cx.broker().option("allowed-namespaces", &team)).await?;
    cx.target.wait_ready(&guest).await?;
    cx.expect_only(&inlet, &subscriber, &[]).await?;

    let fallback = Subscriber::accepting()?;
    cx.apply(&cx.broker().option("allowed-namespaces", "")).await?;
    wait_refused(cx, &guest, "BrokerNotShared").await?;
    cx.ready(&cx.trigger("rest", &fallback.url).option("fallback", "true")).await?;
    inlet.send(Message::event("withdrawn")).await?;
    fallback.wait_for("withdrawn").await?;
    subscriber.expect_exactly(&["sentinel"]).await
}

pub(super) async fn a_broker_gets_a_host(cx: &Context, ingress: &str) -> Result<()> {
    let (broker, subscriber) = (cx.broker().option("host-name", "true"), Subscriber::accepting()?);
    let made = cx.ready(&broker).await?;
    let port = ingress.rsplit(':').next().context("no port")?;
    let host = format!("default-kn-broker.{}.svc.example.test:{port}", cx.namespace);
    ensure_eq!(made["status"]["address"]["url"], format!("http://{host}"));

    let service = cx.object("v1", "Service", "default-kn-broker");
    let first = cx.target.get(&service).await?;
    ensure_eq!(first["spec"]["externalName"], "127.0.0.1");
    ensure_eq!(first["metadata"]["ownerReferences"][0]["uid"], made["metadata"]["uid"]);
    cx.ready(&cx.trigger("main", &subscriber.url)).await?;
    let mut event = Message::event("by-host");
    event.headers.insert("host", host.parse()?);
    Inlet::new(format!("{ingress}/")).send(event).await?;
    subscriber.wait_for("by-host").await?;

    cx.target.patch(&service, &json!({ "spec": { "externalName": "elsewhere.test" } })).await?;
    eventually("the Service to be put right", async || {
        ensure_eq!(cx.target.get(&service).await?["spec"], first["spec"]);
        Ok(())
    })
    .await?;
    cx.apply(&cx.broker().option("host-name", "false")).await?;
    cx.target.wait_gone(&service).await?;

    let theirs = json!({ "type": "ExternalName", "externalName": "elsewhere.test" });
    let theirs = cx.apply(&service.clone().field("spec", theirs)).await?;
    cx.apply(&broker).await?;
    let refused = cx.target.wait_condition(&broker, "HostNameReady", "False").await?;
    ensure_eq!(condition(&refused, "HostNameReady")["reason"], "ServiceNameTaken");
    ensure_eq!(condition(&refused, "Ready")["status"], "True");
    ensure_eq!(refused["status"]["address"]["url"], format!("{ingress}/{}/default", cx.namespace));
    wait_event(cx, "default", "Warning", "ServiceNameTaken").await?;
    ensure_eq!(cx.target.get(&service).await?, theirs);
    Ok(())
}

async fn wait_event(cx: &Context, name: &str, kind: &str, reason: &str) -> Result<()> {
    eventually(&format!("the Event {reason} about {name}"), async || {
        let events = cx.target.list_like(&cx.object("v1", "Event", "")).await?;
        let wanted = |event: &Value| {
            event["involvedObject"]["name"] == name
                && event["type"] == kind
                && event["reason"] == reason
        };
        ensure!(events.iter().any(wanted), "there are {}", json!(events));
        Ok(())
    })
    .await
}

pub(super) async fn trouble_shows_in_status_and_events(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let delivery = json!({ "retry": 10_000, "backoffPolicy": "linear", "backoffDelay": "PT0.01S" });
    let trigger = cx.trigger("main", &port.url).delivery(delivery);
    let ids = numbered("held", 30);
    cx.open_with(&trigger).await?.send_ids(&ids).await?;
    let held = json!({ "state": "Unreachable", "backlog": 30 });
    let held = cx.target.wait_delivery(&trigger, held).await?;
    ensure_eq!(condition(&held, "Delivering")["reason"], "Unreachable");
    ensure_eq!(condition(&held, "Ready")["status"], "True");
    wait_event(cx, "default", "Normal", "Ready").await?;
    wait_event(cx, "main", "Warning", "Unreachable").await?;

    let subscriber = port.open(|_| Reply::status(202))?;
    subscriber.wait_ids(&ids).await?;
    let healed = json!({ "state": "Flowing", "backlog": 0, "message": null });
    let healed = cx.target.wait_delivery(&trigger, healed).await?;
    ensure_eq!(condition(&healed, "Delivering")["status"], "True");
    Ok(())
}
