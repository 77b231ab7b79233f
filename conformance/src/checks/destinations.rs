//! Resolving a subscriber or sink to a URL.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::trigger_to;
use crate::{
    ClosedPort, Context, Message, Need, Resource, Subscriber, TEST_KINDS, condition, ensure_eq,
};

register! {
    Conventions: [
        a_service_resolves_to_its_cluster_name_once_it_exists,
        an_unresolved_sink_has_a_condition_of_its_own,
    ],
    Extensions: [
        a_trigger_follows_its_addressable,
        the_first_of_several_addresses_wins,
        an_unready_trigger_keeps_its_backlog,
    ],
}

/// An object with no controller: its status is what a check makes it.
fn addressable(cx: &Context, status: Value) -> Resource {
    cx.object(TEST_KINDS, "Receiver", "inbox").field("status", status)
}

fn addressable_at(cx: &Context, url: &str) -> Resource {
    addressable(cx, json!({ "address": { "url": url } }))
}

async fn an_unresolved_sink_has_a_condition_of_its_own(cx: &Context) -> Result<()> {
    let (port, sink) = (ClosedPort::reserve()?, cx.named_broker("sink"));
    cx.open(&cx.broker()).await?;
    let delivery = json!({ "deadLetterSink": { "ref": sink.reference() } });
    let trigger = cx.trigger("main", &port.url).delivery(delivery);
    let unready = cx.unready(&trigger).await?;
    ensure_eq!(condition(&unready, "DeadLetterSinkResolved")["status"], "False");
    ensure_eq!(unready["status"]["deadLetterSinkUri"], Value::Null);
    let sink = cx.open(&sink).await?;
    ensure_eq!(cx.target.wait_ready(&trigger).await?["status"]["deadLetterSinkUri"], sink.url);
    Ok(())
}

async fn a_service_resolves_to_its_cluster_name_once_it_exists(cx: &Context) -> Result<()> {
    cx.open(&cx.broker()).await?;
    let service = cx.object("v1", "Service", "shop").spec("ports", json!([{ "port": 80 }]));
    let trigger = trigger_to(cx, json!({ "ref": service.reference() }));
    let unready = cx.unready(&trigger).await?;
    let resolved = condition(&unready, "SubscriberResolved");
    ensure!(resolved["status"] == "False" && resolved.to_string().contains("shop"), "{resolved}");
    cx.apply(&service).await?;
    let url = format!("http://shop.{}.svc.cluster.local", cx.namespace);
    ensure_eq!(cx.target.wait_ready(&trigger).await?["status"]["subscriberUri"], url);
    Ok(())
}

async fn a_trigger_follows_its_addressable(cx: &Context) -> Result<()> {
    let (first, second) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let receiver = addressable_at(cx, &format!("{}base/", first.url));
    cx.apply(&receiver).await?;
    let trigger = trigger_to(cx, json!({ "ref": receiver.reference(), "uri": "inbox?a=1" }));
    let inlet = cx.open_with(&trigger).await?;
    inlet.send(Message::event("a")).await?;
    ensure_eq!(first.wait_for("a").await?.path, "/base/inbox?a=1");

    cx.apply(&addressable_at(cx, &second.url)).await?;
    let has_moved = |it: &Value| it["status"]["subscriberUri"] == format!("{}inbox", second.url);
    cx.target.wait_until(&trigger, "show the new address", has_moved).await?;
    inlet.send(Message::event("b")).await?;
    ensure_eq!(second.wait_for("b").await?.path, "/inbox?a=1");
    second.expect_exactly(&["b"]).await
}

async fn the_first_of_several_addresses_wins(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let address = |name| json!({ "name": name, "url": format!("{}{name}", port.url) });
    let status = json!({ "address": address("old"), "addresses": [address("a"), address("b")] });
    let receiver = addressable(cx, status);
    cx.apply(&receiver).await?;
    cx.open(&cx.broker()).await?;
    let mut reference = receiver.reference();
    let first = cx.ready(&trigger_to(cx, json!({ "ref": reference }))).await?;
    ensure_eq!(first["status"]["subscriberUri"], address("a")["url"]);
    // Knative's CRDs have no `ref.address`.
    if cx.target.offers(Need::OwnSchema).is_err() {
        return Ok(());
    }
    reference["address"] = json!("b");
    let named = cx.ready(&trigger_to(cx, json!({ "ref": reference }))).await?;
    ensure_eq!(named["status"]["subscriberUri"], address("b")["url"]);
    Ok(())
}

async fn an_unready_trigger_keeps_its_backlog(cx: &Context) -> Result<()> {
    let (inlet, witness) = cx.pipe().await?;
    let subscriber = Subscriber::accepting()?;
    let receiver = addressable_at(cx, &subscriber.url);
    let trigger = trigger_to(cx, json!({ "ref": receiver.reference() }));
    cx.apply(&receiver).await?;
    cx.ready(&trigger).await?;

    cx.target.delete(&receiver).await?;
    let unready = cx.target.wait_condition(&trigger, "Ready", "False").await?;
    ensure_eq!(unready["status"]["subscriberUri"], Value::Null);
    let ids = crate::numbered("e", 50);
    inlet.send_ids(&ids).await?;
    witness.wait_ids(&ids).await?;
    ensure_eq!(subscriber.count(), 0, "deliveries while unready");

    cx.apply(&receiver).await?;
    subscriber.expect_exactly(&ids).await
}
