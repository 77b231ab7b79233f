//! The fields that the resource API must know, and those it must insist on.

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::{NOWHERE, expect_invalid, to_broker, trigger_to};
use crate::{Context, Need, Resource, ensure_eq};

require! {
    Specification;
    ControlPlane "Detailed Resources" {
        Must every_specified_field_is_kept:
            "The API stores every field of a Broker's and a Trigger's spec.",
        Must a_trigger_needs_a_broker_and_a_subscriber:
            "A Trigger without spec.broker or spec.subscriber is refused.",
        Must a_reference_needs_its_version_kind_and_name:
            "A ref without apiVersion, kind or name is refused.",
    }
}

/// Expects everything in `sent` to be in `stored`, which may have gained defaults.
fn expect_kept(stored: &Value, sent: &Value, path: &str) -> Result<()> {
    let Some(members) = sent.as_object() else {
        ensure_eq!(stored, sent, "{path}");
        return Ok(());
    };
    members
        .iter()
        .try_for_each(|(name, sent)| expect_kept(&stored[name], sent, &format!("{path}.{name}")))
}

async fn expect_refused_without(cx: &Context, whole: &Resource, pointer: &str) -> Result<()> {
    let mut resource = whole.clone();
    let (parent, field) = pointer.rsplit_once('/').context("a pointer to a field")?;
    let parent = resource.0.pointer_mut(parent).and_then(Value::as_object_mut);
    parent.context("a pointer into the manifest")?.remove(field);
    let response = cx.target.try_create(&resource).await?;
    if response.status < 300 {
        cx.target.delete(&resource).await?;
    }
    expect_invalid(&response, &format!("a Trigger without {pointer}"))
}

async fn every_specified_field_is_kept(cx: &Context) -> Result<()> {
    let reference = |mut reference: Value| {
        reference["namespace"] = json!(cx.namespace);
        reference
    };
    let service = reference(cx.object("v1", "Service", "shop").reference());
    let delivery = json!({
        "deadLetterSink": { "ref": service, "uri": "/failed" },
        "retry": 3,
        "backoffPolicy": "linear",
        "backoffDelay": "PT2S",
    });
    let config = reference(cx.object("v1", "ConfigMap", "settings").reference());
    let trigger = trigger_to(cx, json!({ "ref": service, "uri": "/orders" }));
    for resource in [cx.broker().spec("config", config), trigger.filter(json!({ "type": "a" }))] {
        let resource = resource.delivery(delivery.clone());
        cx.apply(&resource).await?;
        expect_kept(&cx.target.get(&resource).await?["spec"], &resource.0["spec"], "spec")?;
    }
    Ok(())
}

async fn a_trigger_needs_a_broker_and_a_subscriber(cx: &Context) -> Result<()> {
    cx.needs(Need::Admission)?;
    let trigger = cx.trigger("main", NOWHERE);
    expect_refused_without(cx, &trigger, "/spec/broker").await?;
    expect_refused_without(cx, &trigger, "/spec/subscriber").await
}

async fn a_reference_needs_its_version_kind_and_name(cx: &Context) -> Result<()> {
    cx.needs(Need::Admission)?;
    let trigger = trigger_to(cx, to_broker(cx, "next"));
    for field in ["apiVersion", "kind", "name"] {
        expect_refused_without(cx, &trigger, &format!("/spec/subscriber/ref/{field}")).await?;
    }
    Ok(())
}
