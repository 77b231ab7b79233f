//! Where an event goes when its subscriber will not have it.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::retry_then_sink;
use crate::{ClosedPort, Context, Message, Reply, Subscriber, ensure_eq, noise, numbered};

register! {
    Conventions: [
        a_dead_letter_describes_the_failure,
        a_long_error_body_is_cut_to_1024_bytes,
        a_failure_without_a_response_names_only_the_destination,
    ],
    Extensions: [
        an_event_returned_by_the_sink_is_discarded,
        without_a_sink_the_store_keeps_the_event,
        the_store_keeps_events_when_subscriber_and_sink_refuse_connections,
    ],
}

/// Sends `event` to a subscriber that fails with `reply`; returns its URL and the dead letter.
async fn dead_letter(cx: &Context, event: Message, reply: Reply) -> Result<(String, Message)> {
    let (subscriber, sink) = (Subscriber::start(move |_| reply.clone())?, Subscriber::accepting()?);
    let (id, url) = (event.id(), format!("{}hook", subscriber.url));
    cx.route_with(&url, retry_then_sink(0, &sink)).await?.send(event).await?;
    Ok((url, sink.wait_for(&id).await?.message))
}

async fn a_dead_letter_describes_the_failure(cx: &Context) -> Result<()> {
    let body = Message::default().with_body("text/plain", "no such order");
    let reply = Reply::new(422, body.with_header("kne-hint", "stock"));
    let event = Message::event("a").with("knativeerrorcode", "stale");
    let (url, got) = dead_letter(cx, event, reply).await?;
    ensure_eq!(got.attribute("knativeerrordest"), Some(url.as_str()));
    ensure_eq!(got.attribute("knativeerrorcode"), Some("422"));
    ensure_eq!(got.attribute("knativeerrordata"), Some(&*BASE64_STANDARD.encode("no such order")));
    ensure_eq!(got.attribute("hint"), Some("stock"));
    Ok(())
}

async fn a_long_error_body_is_cut_to_1024_bytes(cx: &Context) -> Result<()> {
    let body = noise(100_000);
    let reply = Reply::new(500, Message::default().with_body("text/plain", body.clone()));
    let (_, got) = dead_letter(cx, Message::event("a"), reply).await?;
    ensure_eq!(got.attribute("knativeerrordata"), Some(&*BASE64_STANDARD.encode(&body[..1024])));
    Ok(())
}

async fn a_failure_without_a_response_names_only_the_destination(cx: &Context) -> Result<()> {
    let (port, sink) = (ClosedPort::reserve()?, Subscriber::accepting()?);
    let url = format!("{}hook", port.url);
    cx.route_with(&url, retry_then_sink(1, &sink)).await?.send(Message::event("a")).await?;
    let got = sink.wait_for("a").await?;
    ensure_eq!(got.attribute("knativeerrordest"), Some(url.as_str()));
    ensure_eq!(got.attribute("knativeerrorcode"), None);
    Ok(())
}

async fn an_event_returned_by_the_sink_is_discarded(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::answering(&[400])?;
    let sink = Subscriber::start(|_| Reply::new(200, Message::event("from-sink")))?;
    let inlet = cx.route_with(&subscriber.url, retry_then_sink(0, &sink)).await?;
    inlet.send(Message::event("a")).await?;
    cx.wait_counter("switchyard_deliveries_total", &[("outcome", "dead_letter_sink")], 1).await?;
    cx.expect_only(&inlet, &subscriber, &["a"]).await
}

async fn without_a_sink_the_store_keeps_the_event(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::answering(&[503])?;
    let delivery = json!({ "retry": 2, "backoffDelay": "PT0.01S" });
    cx.route_with(&subscriber.url, delivery).await?.send(Message::event("a")).await?;
    let letters = cx.dead_letters("main", 1).await?;
    let [letter] = letters.as_slice() else { anyhow::bail!("the store holds {letters:?}") };
    ensure_eq!(letter["trigger"], "main");
    ensure_eq!(letter["status"], 503);
    ensure_eq!(letter["attempts"], 3);
    ensure_eq!(letter["destination"], subscriber.url);
    ensure_eq!(letter["event"]["data"], json!({ "id": "a" }));
    cx.wait_counter("switchyard_deliveries_total", &[("outcome", "dead_letter_store")], 1).await?;
    cx.wait_counter("switchyard_delivery_attempts_total", &[("outcome", "failure")], 3).await
}

async fn the_store_keeps_events_when_subscriber_and_sink_refuse_connections(
    cx: &Context,
) -> Result<()> {
    let (subscriber, sink) = (ClosedPort::reserve()?, ClosedPort::reserve()?);
    let delivery =
        json!({ "retry": 1, "backoffDelay": "PT0.01S", "deadLetterSink": { "uri": sink.url } });
    let ids = numbered("e", 5);
    cx.route_with(&subscriber.url, delivery).await?.send_ids(&ids).await?;
    let letters = cx.dead_letters("main", ids.len()).await?;
    let mut stored: Vec<_> = letters.iter().filter_map(|l| l["event"]["id"].as_str()).collect();
    stored.sort_unstable();
    ensure_eq!(stored, ids);
    for letter in &letters {
        ensure!(letter["reason"].as_str().is_some_and(|r| !r.is_empty()), "no reason: {letter}");
    }
    Ok(())
}
