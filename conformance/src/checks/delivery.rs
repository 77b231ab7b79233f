//! The request that a subscriber gets.

use anyhow::{Result, ensure};
use serde_json::json;

use super::retry_then_sink;
use crate::{Authority, Context, Message, Reply, Subscriber, ensure_eq, numbered};

register! {
    Conventions: [
        a_delivery_names_its_namespace,
        the_json_format_delivers_structured_events,
        https_subscribers_are_trusted_through_cacerts,
        an_untrusted_certificate_fails_the_delivery,
    ],
    Extensions: [
        the_brokers_format_applies_unless_the_trigger_has_a_policy,
        redirects_are_not_followed,
        deliveries_are_concurrent,
        connections_are_reused,
    ],
}

async fn a_delivery_names_its_namespace(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    inlet.send(Message::event("a").with_header("kn-namespace", "forged")).await?;
    let got = subscriber.wait_for("a").await?;
    ensure_eq!(got.header("kn-namespace"), Some(cx.namespace.as_str()));
    ensure_eq!(got.attribute("knativebrokerttl"), None);
    Ok(())
}

async fn the_json_format_delivers_structured_events(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let inlet = cx.route_with(&subscriber.url, json!({ "format": "json" })).await?;
    let opaque = Message::event("opaque").with_body("application/octet-stream", vec![0, 255, 16]);
    inlet.send_all([Message::event("a").with("region", "eu"), opaque]).await?;
    let got = subscriber.wait_for("a").await?;
    let content_type = got.header("content-type").unwrap_or_default();
    ensure!(content_type.starts_with("application/cloudevents+json"), "{got:?}");
    ensure_eq!(got.json()["region"], "eu");
    ensure_eq!(got.json()["data"], json!({ "id": "a" }));
    ensure_eq!(subscriber.wait_for("opaque").await?.json()["data_base64"], "AP8Q");
    Ok(())
}

async fn the_brokers_format_applies_unless_the_trigger_has_a_policy(cx: &Context) -> Result<()> {
    let (inherits, own) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let inlet = cx.open(&cx.broker().delivery(json!({ "format": "json" }))).await?;
    cx.ready(&cx.trigger("inherits", &inherits.url)).await?;
    cx.ready(&cx.trigger("own", &own.url).delivery(json!({ "retry": 1 }))).await?;
    inlet.send(Message::event("a")).await?;
    ensure_eq!(inherits.wait_for("a").await?.json()["specversion"], "1.0");
    ensure_eq!(own.wait_for("a").await?.json(), json!({ "id": "a" }));
    Ok(())
}

async fn https_subscribers_are_trusted_through_cacerts(cx: &Context) -> Result<()> {
    let authority = Authority::generate()?;
    let subscriber = Subscriber::secure(&authority)?;
    let destination = json!({ "uri": subscriber.url, "CACerts": authority.pem() });
    let trigger = cx.trigger("main", "").spec("subscriber", destination);
    cx.open_with(&trigger).await?.send(Message::event("a")).await?;
    ensure_eq!(cx.target.get(&trigger).await?["status"]["subscriberCACerts"], authority.pem());
    subscriber.expect_exactly(&["a"]).await
}

async fn an_untrusted_certificate_fails_the_delivery(cx: &Context) -> Result<()> {
    let (authority, stranger) = (Authority::generate()?, Authority::generate()?);
    let (subscriber, sink) = (Subscriber::secure(&authority)?, Subscriber::accepting()?);
    let inlet = cx.open(&cx.broker().delivery(retry_then_sink(0, &sink))).await?;
    // The first leaves a pooled connection, which the others must not borrow.
    for (id, destination) in [
        ("trusting", json!({ "uri": subscriber.url, "CACerts": authority.pem() })),
        ("system-roots", json!({ "uri": subscriber.url })),
        ("other-authority", json!({ "uri": subscriber.url, "CACerts": stranger.pem() })),
    ] {
        let trigger = cx.trigger(id, "").spec("subscriber", destination);
        cx.ready(&trigger.filter(json!({ "id": id }))).await?;
        inlet.send(Message::event(id)).await?;
        subscriber.wait_for("trusting").await?;
    }
    sink.expect_exactly(&["system-roots", "other-authority"]).await?;
    subscriber.expect_exactly(&["trusting"]).await
}

async fn redirects_are_not_followed(cx: &Context) -> Result<()> {
    let (elsewhere, sink) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let location = Message::default().with_header("location", &elsewhere.url);
    let subscriber =
        Subscriber::start(move |got| Reply::new(got.id.parse().unwrap_or(500), location.clone()))?;
    let inlet = cx.route_with(&subscriber.url, retry_then_sink(2, &sink)).await?;
    let ids = ["301", "302", "307", "308"];
    inlet.send_all(ids.map(Message::event)).await?;
    sink.expect_exactly(&ids).await?;
    ensure_eq!(elsewhere.count(), 0);
    subscriber.expect_exactly(&ids).await
}

async fn deliveries_are_concurrent(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::start(|_| Reply::hang())?;
    let ids = numbered("e", 4);
    cx.route(&subscriber).await?.send_all(ids.iter().map(|id| Message::event(id))).await?;
    let all_in_flight = subscriber.expect_exactly(&ids).await;
    subscriber.release();
    all_in_flight
}

async fn connections_are_reused(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    for id in numbered("e", 30) {
        inlet.send(Message::event(&id)).await?;
        subscriber.wait_for(&id).await?;
    }
    ensure!(subscriber.connections() <= 10, "{} connections", subscriber.connections());
    Ok(())
}
