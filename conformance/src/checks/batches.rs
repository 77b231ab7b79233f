//! Delivering several events in one request.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::retry_then_sink;
use crate::{Context, Message, Request, Resource, Subscriber, ensure_eq, numbered};

register! {
    Extensions: [
        a_full_batch_is_sent_without_waiting,
        a_short_batch_is_sent_after_its_wait,
        a_failing_batch_is_retried_then_dead_lettered_singly,
    ],
}

fn batching(cx: &Context, subscriber: &Subscriber, size: &str, wait: &str) -> Resource {
    cx.trigger("main", &subscriber.url).option("batch-size", size).option("batch-wait", wait)
}

fn members(request: &Request) -> Result<Vec<Value>> {
    let content_type = request.header("content-type").unwrap_or_default();
    ensure!(content_type.starts_with("application/cloudevents-batch+json"), "{content_type:?}");
    Ok(serde_json::from_slice(&request.body)?)
}

/// The ids in all these batches, sorted, repeats included.
fn ids_in(requests: &[Request]) -> Result<Vec<String>> {
    let events = requests.iter().map(members).collect::<Result<Vec<_>>>()?.concat();
    let mut ids: Vec<_> = events.iter().filter_map(|e| e["id"].as_str()).map(Into::into).collect();
    ids.sort();
    Ok(ids)
}

async fn a_full_batch_is_sent_without_waiting(cx: &Context) -> Result<()> {
    let (subscriber, ids) = (Subscriber::accepting()?, numbered("e", 50));
    cx.open_with(&batching(cx, &subscriber, "10", "PT1H")).await?.send_ids(&ids).await?;
    let batches = subscriber.wait_count(5).await?;
    for batch in &batches {
        let events = members(batch)?;
        ensure_eq!(events.len(), 10);
        ensure_eq!(events[0]["data"], json!({ "id": events[0]["id"] }));
    }
    ensure_eq!(ids_in(&batches)?, ids);
    cx.wait_counter("switchyard_deliveries_total", &[("outcome", "delivered")], 50).await
}

async fn a_short_batch_is_sent_after_its_wait(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let inlet = cx.open_with(&batching(cx, &subscriber, "10", "PT1S")).await?;
    // The first batch takes whatever time the Trigger needs to start.
    for (count, id) in [(1, "first"), (2, "second")] {
        let sent = Instant::now();
        inlet.send(Message::event(id)).await?;
        let batches = subscriber.wait_count(count).await?.split_off(count - 1);
        ensure_eq!(ids_in(&batches)?, [id]);
        let waited = batches[0].at - sent;
        ensure!(waited >= Duration::from_millis(990), "{id} waited only {waited:?}");
    }
    Ok(())
}

async fn a_failing_batch_is_retried_then_dead_lettered_singly(cx: &Context) -> Result<()> {
    let (subscriber, sink) = (Subscriber::answering(&[503])?, Subscriber::accepting()?);
    let trigger = batching(cx, &subscriber, "4", "PT1H").delivery(retry_then_sink(2, &sink));
    let ids = numbered("e", 4);
    cx.open_with(&trigger).await?.send_ids(&ids).await?;
    sink.expect_exactly(&ids).await?;
    ensure_eq!(sink.wait_for(&ids[0]).await?.attribute("knativeerrorcode"), Some("503"));
    ensure_eq!(subscriber.count(), 3);
    for attempt in subscriber.requests() {
        ensure_eq!(ids_in(&[attempt])?, ids);
    }
    Ok(())
}
