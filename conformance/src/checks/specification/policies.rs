//! Delivery options: retries, waits and the dead-letter sink.

use anyhow::{Result, ensure};
use serde_json::json;

use super::arrival;
use crate::checks::retries::{expect_backoff, expect_gaps};
use crate::checks::retry_then_sink;
use crate::{ClosedPort, Context, Event, Message, Reply, Subscriber, ensure_eq, noise};

require! {
    Specification;
    ControlPlane "Event Delivery" {
        Must a_delivery_is_retried_as_often_as_asked:
            "A failing delivery gets delivery.retry further attempts.",
        Must retries_stop_at_the_first_success: "A retry that succeeds completes the delivery.",
        Must linear_backoff_waits_the_delay:
            "With the linear policy no retry comes sooner than backoffDelay.",
        Must exponential_backoff_doubles:
            "With the exponential policy the least wait doubles from backoffDelay.",
        Must the_sink_gets_an_undeliverable_event:
            "An event that its subscriber refuses goes to the dead-letter sink.",
        Must the_sink_gets_what_cannot_reach_its_subscriber:
            "An event whose subscriber takes no connections goes to the dead-letter sink.",
        Must without_a_sink_a_failed_event_is_given_up:
            "With no sink, attempts end with the retries and later events still flow.",
        Should the_sink_is_retried_by_the_same_policy:
            "A failing dead-letter sink gets the same retries and waits.",
    }
    ControlPlane "Detailed Resources" {
        Must a_trigger_without_a_policy_takes_the_brokers:
            "The Broker's delivery options apply to Triggers that have none.",
        Must a_triggers_policy_replaces_the_brokers_entirely:
            "A Trigger with any delivery option inherits none from its Broker.",
    }
}

async fn a_delivery_is_retried_as_often_as_asked(cx: &Context) -> Result<()> {
    let (subscriber, sink) = (Subscriber::answering(&[503])?, Subscriber::accepting()?);
    let inlet = cx.route_with(&subscriber.url, retry_then_sink(3, &sink)).await?;
    inlet.send(Message::event("a")).await?;
    sink.wait_count(1).await?;
    ensure_eq!(subscriber.attempts("a"), 4, "attempts with 3 retries");
    Ok(())
}

async fn retries_stop_at_the_first_success(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::start(|got| match (got.id.as_str(), got.attempt) {
        ("a", 3..) => Reply::accept(),
        _ => Reply::status(500),
    })?;
    let sink = Subscriber::accepting()?;
    let inlet = cx.route_with(&subscriber.url, retry_then_sink(5, &sink)).await?;
    inlet.send(Message::event("a")).await?;
    let attempts = subscriber.wait_count(3).await?;
    ensure_eq!(Event::read(&attempts[2])?.data, Event::read(&attempts[0])?.data);
    // The sentinel fails, so it takes as long as any wrongful retries would.
    cx.expect_only(&inlet, &sink, &[]).await?;
    ensure_eq!(subscriber.attempts("a"), 3);
    Ok(())
}

async fn linear_backoff_waits_the_delay(cx: &Context) -> Result<()> {
    let delivery = json!({ "backoffPolicy": "linear", "backoffDelay": "PT0.15S" });
    expect_backoff(cx, delivery, &[150; 3]).await
}

async fn exponential_backoff_doubles(cx: &Context) -> Result<()> {
    let delivery = json!({ "backoffPolicy": "exponential", "backoffDelay": "PT0.1S" });
    expect_backoff(cx, delivery, &[100, 200, 400, 800]).await
}

async fn the_sink_gets_an_undeliverable_event(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::start(|_| Reply::new(500, Message::event("error")))?;
    let sink = Subscriber::accepting()?;
    let sent = Message::event("a").with("region", "eu").with_body("image/png", noise(500));
    cx.route_with(&subscriber.url, retry_then_sink(0, &sink)).await?.send(sent.clone()).await?;
    let first = sink.wait_count(1).await?.remove(0);
    ensure!(first.id != "error", "the sink got the subscriber's error in place of the event");
    // Any other id is a wrapper around the event, whose form is the Broker's own choice.
    if first.id == "a" {
        let (sent, got) = (Event::read(&sent)?, arrival(&sink, "a").await?);
        for (name, value) in &sent.attributes {
            ensure_eq!(got.attribute(name), Some(value.as_str()), "the attribute {name}");
        }
        ensure!(got.data == sent.data, "the data changed");
    }
    Ok(())
}

async fn the_sink_gets_what_cannot_reach_its_subscriber(cx: &Context) -> Result<()> {
    let (port, sink) = (ClosedPort::reserve()?, Subscriber::accepting()?);
    cx.route_with(&port.url, retry_then_sink(1, &sink)).await?.send(Message::event("a")).await?;
    sink.wait_count(1).await.map(drop)
}

async fn without_a_sink_a_failed_event_is_given_up(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::answering(&[503])?;
    let delivery = json!({ "retry": 1, "backoffPolicy": "linear", "backoffDelay": "PT0.02S" });
    let inlet = cx.route_with(&subscriber.url, delivery).await?;
    for (earlier, id) in ["a", "b", "c"].into_iter().enumerate() {
        inlet.send(Message::event(id)).await?;
        subscriber.wait_count(2 * (earlier + 1)).await?;
    }
    subscriber.expect_exactly(&["a", "b", "c"].repeat(2)).await
}

async fn the_sink_is_retried_by_the_same_policy(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::answering(&[500])?;
    let sink = Subscriber::answering(&[503, 503, 202])?;
    let inlet = cx.route_with(&subscriber.url, retry_then_sink(2, &sink)).await?;
    inlet.send(Message::event("a")).await?;
    let attempts = sink.wait_count(3).await?;
    expect_gaps(&sink, &attempts[0].id, &[20, 20])?;
    subscriber.expect_exactly(&["a"; 3]).await
}

async fn a_trigger_without_a_policy_takes_the_brokers(cx: &Context) -> Result<()> {
    let (subscriber, sink) = (Subscriber::answering(&[500])?, Subscriber::accepting()?);
    let inlet = cx.open(&cx.broker().delivery(retry_then_sink(2, &sink))).await?;
    cx.ready(&cx.trigger("main", &subscriber.url)).await?;
    inlet.send(Message::event("a")).await?;
    sink.wait_count(1).await?;
    ensure_eq!(subscriber.attempts("a"), 3, "attempts with the Broker's 2 retries");
    Ok(())
}

async fn a_triggers_policy_replaces_the_brokers_entirely(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::answering(&[500])?;
    let (brokers_sink, own_sink) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let inlet = cx.open(&cx.broker().delivery(retry_then_sink(4, &brokers_sink))).await?;
    let trigger = |id| cx.trigger(id, &subscriber.url).filter(json!({ "id": id }));
    let only_a_sink = json!({ "deadLetterSink": { "uri": own_sink.url } });
    cx.ready(&trigger("no-retries").delivery(only_a_sink)).await?;
    cx.ready(&trigger("no-sink").delivery(json!({ "retry": 1, "backoffDelay": "PT0.01S" })))
        .await?;
    cx.ready(&trigger("sentinel")).await?;

    inlet.send_all(["no-retries", "no-sink"].map(Message::event)).await?;
    own_sink.wait_count(1).await?;
    subscriber.wait_count(3).await?;
    cx.expect_only(&inlet, &brokers_sink, &[]).await?;
    ensure_eq!((subscriber.attempts("no-retries"), subscriber.attempts("no-sink")), (1, 2));
    Ok(())
}
