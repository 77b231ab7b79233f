//! The life of a Broker.

use anyhow::{Result, ensure};
use http::Uri;
use serde_json::json;

use super::{broker_lacking_its_sink, expect_immutable, observed, state, text};
use crate::{Context, Message, Need, Subscriber, condition, ensure_eq, eventually};

require! {
    Specification;
    ControlPlane "Broker Lifecycle" {
        Must a_ready_broker_has_an_address:
            "A Broker needs no spec, and once Ready shows an HTTP URL in status.address.url.",
        Must a_broker_accepts_events_the_moment_it_is_ready:
            "The address of a Ready Broker takes valid events.",
        Must a_trigger_hears_only_the_broker_it_names:
            "spec.broker decides which Broker's events a Trigger gets.",
        Must a_brokers_sink_is_resolved_before_it_is_ready:
            "A Broker is Ready only with its dead-letter sink in status.deadLetterSinkUri.",
        Should the_class_selects_the_implementation:
            "A Broker of another class is left to that class.",
        Should a_missing_class_is_filled_in:
            "A Broker created without a class is given one.",
        Must a_brokers_class_is_immutable: "The class annotation cannot be changed.",
        Must a_brokers_config_is_immutable: "spec.config cannot be changed.",
    }
}

const CLASS: &str = "eventing.knative.dev/broker.class";
const UNKNOWN_CLASS: &str = "NobodyImplementsThis";

async fn a_ready_broker_has_an_address(cx: &Context) -> Result<()> {
    let url: Uri = cx.open(&cx.broker()).await?.url.parse()?;
    ensure!(matches!(url.scheme_str(), Some("http" | "https")), "the address is {url}");
    Ok(())
}

async fn a_broker_accepts_events_the_moment_it_is_ready(cx: &Context) -> Result<()> {
    for name in ["first", "second", "third"] {
        cx.open(&cx.named_broker(name)).await?.send(Message::event(name)).await?;
    }
    Ok(())
}

async fn a_trigger_hears_only_the_broker_it_names(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let (other, witness) = (cx.open(&cx.named_broker("other")).await?, Subscriber::accepting()?);
    cx.ready(&cx.trigger("witness", &witness.url).spec("broker", json!("other"))).await?;
    other.send(Message::event("theirs")).await?;
    witness.wait_for("theirs").await?;
    cx.expect_only(&inlet, &subscriber, &[]).await
}

async fn a_brokers_sink_is_resolved_before_it_is_ready(cx: &Context) -> Result<()> {
    let broker = broker_lacking_its_sink(cx);
    cx.apply(&broker).await?;
    let early = observed(cx, &broker, &["True", "False", "Unknown"]).await?;
    ensure!(state(condition(&early, "Ready")) != "True", "Ready too early: {early}");
    let sink = cx.open(&cx.named_broker("sink")).await?;
    ensure_eq!(cx.target.wait_ready(&broker).await?["status"]["deadLetterSinkUri"], sink.url);
    Ok(())
}

async fn the_class_selects_the_implementation(cx: &Context) -> Result<()> {
    // Only a cluster can hold several implementations.
    cx.needs(Need::Kubernetes)?;
    let foreign = cx.named_broker("foreign").annotate(CLASS, UNKNOWN_CLASS);
    cx.apply(&foreign).await?;
    // A later Broker's readiness shows that the controller has seen the first.
    cx.open(&cx.broker()).await?;
    let foreign = cx.target.get(&foreign).await?;
    ensure!(state(condition(&foreign, "Ready")) != "True", "it was taken on: {foreign}");
    Ok(())
}

async fn a_missing_class_is_filled_in(cx: &Context) -> Result<()> {
    cx.needs(Need::Admission)?;
    cx.track(&cx.broker());
    cx.target.try_create_as_given(&cx.broker()).await?.expect_success()?;
    eventually("the Broker to get a class", async || {
        let broker = cx.target.get(&cx.broker()).await?;
        ensure!(!text(&broker["metadata"]["annotations"][CLASS]).is_empty(), "none: {broker}");
        Ok(())
    })
    .await
}

async fn a_brokers_class_is_immutable(cx: &Context) -> Result<()> {
    cx.needs(Need::Admission)?;
    let patch = json!({ "metadata": { "annotations": { CLASS: UNKNOWN_CLASS } } });
    expect_immutable(cx, &cx.broker(), patch).await
}

async fn a_brokers_config_is_immutable(cx: &Context) -> Result<()> {
    cx.needs(Need::Admission)?;
    let broker = cx.broker().spec("config", cx.object("v1", "ConfigMap", "first").reference());
    expect_immutable(cx, &broker, json!({ "spec": { "config": { "name": "second" } } })).await
}
