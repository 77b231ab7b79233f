//! Turning a reference into a URL.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{conditions, expect_unready, state, text, to_broker, trigger_to};
use crate::{Context, Message, ensure_eq};

require! {
    Specification;
    ControlPlane "Destination Resolution" {
        Must an_addressable_resolves_to_its_address:
            "A ref resolves to status.address.url, in the Trigger's namespace; Brokers qualify.",
        Must a_service_resolves_to_its_cluster_name:
            "A ref to a Service resolves to that Service's name inside the cluster.",
        Must a_uri_is_relative_to_its_ref:
            "With both ref and uri, the uri is resolved against the ref's address.",
        Must an_object_without_an_address_does_not_resolve:
            "A ref to an object that has no address gives Ready=False.",
        Should a_failed_resolution_is_named:
            "The type or reason of a failed condition points at the destination.",
    }
}

/// Where a Trigger delivers that has a Service, and this `uri`, as its subscriber.
async fn resolve_service(cx: &Context, uri: Option<&str>) -> Result<String> {
    let service = cx.object("v1", "Service", "shop");
    // A headless Service takes none of the cluster's addresses.
    let service = service.field("spec", json!({ "clusterIP": "None", "ports": [{ "port": 80 }] }));
    cx.apply(&service).await?;
    cx.open(&cx.broker()).await?;
    let mut destination = json!({ "ref": service.reference() });
    if let Some(uri) = uri {
        destination["uri"] = json!(uri);
    }
    let trigger = cx.ready(&trigger_to(cx, destination)).await?;
    Ok(text(&trigger["status"]["subscriberUri"]).to_owned())
}

async fn an_addressable_resolves_to_its_address(cx: &Context) -> Result<()> {
    let (inner, subscriber) = cx.pipe().await?;
    let outer = cx.open(&cx.named_broker("outer")).await?;
    let forward = trigger_to(cx, to_broker(cx, "default")).spec("broker", json!("outer"));
    ensure_eq!(cx.ready(&forward).await?["status"]["subscriberUri"], inner.url);
    outer.send(Message::event("a")).await?;
    subscriber.expect_exactly(&["a"]).await
}

async fn a_service_resolves_to_its_cluster_name(cx: &Context) -> Result<()> {
    let url = resolve_service(cx, None).await?;
    // The cluster's domain may follow.
    let rest = url.strip_prefix(&format!("http://shop.{}.svc", cx.namespace));
    let fits = rest.is_some_and(|rest| matches!(rest, "" | "/") || rest.starts_with('.'));
    ensure!(fits, "the Service resolved to {url:?}");
    Ok(())
}

async fn a_uri_is_relative_to_its_ref(cx: &Context) -> Result<()> {
    let url: http::Uri = resolve_service(cx, Some("/orders?new=1")).await?.parse()?;
    ensure!(url.host().is_some_and(|host| host.starts_with("shop.")), "it resolved to {url}");
    ensure_eq!(url.path(), "/orders");
    // A status may leave the query out, since it can hold a secret.
    ensure!(url.query().is_none_or(|query| query == "new=1"), "it resolved to {url}");
    Ok(())
}

async fn an_object_without_an_address_does_not_resolve(cx: &Context) -> Result<()> {
    let plain = cx.object("v1", "ConfigMap", "plain");
    cx.apply(&plain).await?;
    cx.open(&cx.broker()).await?;
    expect_unready(cx, &trigger_to(cx, json!({ "ref": plain.reference() }))).await.map(drop)
}

async fn a_failed_resolution_is_named(cx: &Context) -> Result<()> {
    const HINTS: [&str; 5] = ["subscriber", "resol", "destination", "address", "notfound"];
    let names_it = |found: &Value| {
        let words = format!("{} {}", found["type"], found["reason"]).to_lowercase();
        state(found) == "False" && HINTS.iter().any(|hint| words.contains(hint))
    };
    cx.open(&cx.broker()).await?;
    let trigger = trigger_to(cx, to_broker(cx, "absent"));
    cx.apply(&trigger).await?;
    let is_explained = |object: &Value| conditions(object).any(names_it);
    cx.target.wait_until(&trigger, "blame its subscriber", is_explained).await.map(drop)
}
