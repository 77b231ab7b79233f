//! What the resource API accepts, fills in and refuses.

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use crate::{ClosedPort, Context, Need, Resource, Response, condition, ensure_eq};

register! {
    Conventions: [
        defaults_are_filled_in,
        invalid_triggers_are_refused_by_field,
        generation_follows_the_spec_and_stale_writes_conflict,
        a_changed_broker_is_refused_by_field,
        a_changed_class_or_config_is_refused_by_field,
    ],
    Extensions: [unknown_fields_are_refused_by_path, invalid_annotations_are_never_ignored],
}

const CLASS: &str = "eventing.knative.dev/broker.class";

/// Expects a Kubernetes `Status` that names the field.
fn expect_invalid(response: Response, field: &str) -> Result<()> {
    let (status, text) = (response.status, response.text());
    ensure!(matches!(status, 400 | 422), "a bad {field} got {status}: {text}");
    ensure!(response.json()["kind"] == "Status" && text.contains(field), "no {field} in {text}");
    Ok(())
}

/// Expects a resource to be turned down, and returns the explanation. A standalone server
/// refuses it. Kubernetes may store it, and then it must not become Ready.
pub(super) async fn objection(cx: &Context, resource: &Resource) -> Result<String> {
    let on_kubernetes = cx.target.is_kubernetes();
    if on_kubernetes && resource.kind() == "Trigger" {
        // No controller answers for a Trigger until a Broker gives it a class.
        cx.ready(&cx.broker()).await?;
    }
    cx.track(resource);
    let response = cx.target.try_create(resource).await?;
    if on_kubernetes && response.status == 201 {
        let stored = cx.target.wait_condition(resource, "Ready", "False").await?;
        cx.target.delete(resource).await?;
        return Ok(condition(&stored, "Ready").to_string());
    }
    let (status, text) = (response.status, response.text());
    ensure!(matches!(status, 400 | 422), "{} got {status}: {text}", resource.0);
    ensure!(response.json()["kind"] == "Status", "no Status: {text}");
    cx.target.wait_gone(resource).await.context("a refused resource was stored")?;
    Ok(text)
}

pub(super) async fn expect_refused(cx: &Context, resource: &Resource, field: &str) -> Result<()> {
    let text = objection(cx, resource).await.with_context(|| format!("a bad {field}"))?;
    ensure!(text.contains(field), "no {field} in {text}");
    Ok(())
}

async fn a_changed_broker_is_refused_by_field(cx: &Context) -> Result<()> {
    cx.needs(Need::Admission)?;
    let port = ClosedPort::reserve()?;
    let trigger = cx.trigger("main", &port.url);
    cx.apply(&trigger).await?;
    let patch = json!({ "spec": { "broker": "other" } });
    expect_invalid(cx.target.try_patch(&trigger, &patch).await?, "spec.broker")?;
    ensure_eq!(cx.target.get(&trigger).await?["spec"]["broker"], "default");
    Ok(())
}

async fn a_changed_class_or_config_is_refused_by_field(cx: &Context) -> Result<()> {
    cx.needs(Need::Admission)?;
    let config = cx.object("v1", "ConfigMap", "first");
    let broker = cx.broker().spec("config", config.reference());
    cx.apply(&broker).await?;
    let class = json!({ "metadata": { "annotations": { CLASS: "Other" } } });
    expect_invalid(cx.target.try_patch(&broker, &class).await?, "broker.class")?;
    let config = json!({ "spec": { "config": { "name": "second" } } });
    expect_invalid(cx.target.try_patch(&broker, &config).await?, "spec.config")
}

async fn defaults_are_filled_in(cx: &Context) -> Result<()> {
    cx.needs(Need::Defaulting)?;
    cx.track(&cx.broker());
    let broker = cx.target.try_create_as_given(&cx.broker()).await?.expect_success()?.json();
    ensure!(broker["metadata"]["annotations"][CLASS].is_string(), "no class: {broker}");
    let delivery = json!({ "retry": 10, "backoffPolicy": "exponential", "backoffDelay": "PT0.2S" });
    ensure_eq!(broker["spec"]["delivery"], delivery);

    let port = ClosedPort::reserve()?;
    let trigger = cx.apply(&cx.trigger("main", &port.url)).await?;
    ensure_eq!(trigger["spec"]["filter"], json!({}));
    ensure_eq!(trigger["metadata"]["labels"]["eventing.knative.dev/broker"], "default");
    ensure!(trigger["metadata"]["uid"].is_string(), "no uid: {trigger}");
    Ok(())
}

async fn invalid_triggers_are_refused_by_field(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let service = json!({ "apiVersion": "v1", "kind": "Service", "name": "a" });
    // Once stored, a Trigger with no Broker is no controller's to answer for.
    if cx.target.offers(Need::Admission).is_ok() {
        let orphan = cx.trigger("main", &port.url).spec("broker", json!(""));
        expect_refused(cx, &orphan, "broker").await?;
    }
    for (field, value, path) in [
        ("subscriber", json!({}), "spec.subscriber"),
        ("subscriber", json!({ "uri": "/relative" }), "spec.subscriber"),
        ("subscriber", json!({ "ref": service, "uri": port.url }), "spec.subscriber"),
        ("subscriber", json!({ "ref": { "apiVersion": "v1", "name": "a" } }), "kind"),
        ("filter", json!({ "attributes": { "Bad-Name": "x" } }), "spec.filter.attributes"),
        ("delivery", json!({ "retry": -1 }), "spec.delivery.retry"),
        ("delivery", json!({ "backoffPolicy": "random" }), "spec.delivery.backoffPolicy"),
        ("delivery", json!({ "backoffDelay": "5s" }), "spec.delivery.backoffDelay"),
        ("delivery", json!({ "timeout": "PT0S" }), "spec.delivery.timeout"),
        ("delivery", json!({ "format": "xml" }), "spec.delivery.format"),
    ] {
        expect_refused(cx, &cx.trigger("main", &port.url).spec(field, value), path).await?;
    }
    Ok(())
}

async fn generation_follows_the_spec_and_stale_writes_conflict(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let trigger = cx.trigger("main", &port.url);
    let created = cx.apply(&trigger).await?;
    cx.target.try_create(&trigger).await?.expect_status(409)?;
    let labelled =
        cx.target.patch(&trigger, &json!({ "metadata": { "labels": { "a": "b" } } })).await?;
    let edited = cx.apply(&trigger.clone().filter(json!({ "type": "a" }))).await?;
    let generations = [&created, &labelled, &edited].map(|o| o["metadata"]["generation"].as_u64());
    ensure_eq!(generations, [Some(1), Some(1), Some(2)]);
    ensure_eq!(edited["metadata"]["uid"], created["metadata"]["uid"]);
    cx.target.try_replace(&Resource(created)).await?.expect_status(409)?;
    let listed = cx.target.list_like(&trigger).await?;
    ensure_eq!(listed.iter().map(|item| &item["spec"]).collect::<Vec<_>>(), [&edited["spec"]]);
    Ok(())
}

async fn unknown_fields_are_refused_by_path(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let trigger = || cx.trigger("main", &port.url);
    for (resource, path) in [
        (cx.broker().spec("colour", json!("red")), "spec.colour"),
        (trigger().spec("fliter", json!({})), "spec.fliter"),
        (trigger().spec("filter", json!({ "attribute": { "a": "b" } })), "spec.filter.attribute"),
        (trigger().delivery(json!({ "retries": 3 })), "spec.delivery.retries"),
    ] {
        expect_refused(cx, &resource, path).await?;
    }
    Ok(())
}

async fn invalid_annotations_are_never_ignored(cx: &Context) -> Result<()> {
    for (name, value) in [
        ("partitions", "0"),
        ("retention", "a week"),
        ("max-hops", "many"),
        ("partition-by", "Not A Name"),
        ("partitons", "3"),
    ] {
        let key = format!("switchyard.dev/{name}");
        expect_refused(cx, &cx.broker().annotate(&key, value), &key).await?;
    }
    Ok(())
}
