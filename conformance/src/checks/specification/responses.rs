//! The Broker as a sender: its request, and what it makes of each response.

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;

use super::arrival;
use crate::checks::replies::expect_reply_only_in_200;
use crate::checks::retries::expect_gaps;
use crate::checks::retry_then_sink;
use crate::{Context, Event, Inlet, Message, Reply, Subscriber, ensure_eq, envelope};

require! {
    Specification;
    DataPlane "HTTP Verbs" {
        Must a_delivery_is_a_post_to_the_subscribers_url:
            "A valid event is posted to the subscriber's path and query.",
    }
    DataPlane "Event Acknowledgement and Delivery Retry" {
        Must every_2xx_is_a_success: "Any 2xx completes a delivery, with or without a meaning.",
        Must a_3xx_is_a_final_failure: "A 3xx fails a delivery, and is not retried.",
        Must passing_failures_are_retried: "404, 408, 409, 429 and 5xx are retried.",
        Must other_client_errors_are_final: "Any other 4xx fails a delivery, and is not retried.",
        Should an_unlisted_status_is_retried: "A status beyond 5xx is retried.",
        Must an_overloaded_subscriber_is_given_time:
            "Congestion control: retries after a 429 are spaced out.",
    }
    DataPlane "Derived (Reply) Events" {
        Must a_delivery_invites_a_reply: "Every delivery has the header Prefer: reply.",
        Must a_reply_may_be_binary_or_structured: "A 200 may carry an event in either mode.",
        Must the_body_of_a_202_is_not_routed: "An event in a 202 response is no reply.",
    }
}

/// Sends events whose ids are the statuses they get, with two retries and a sink.
async fn answer_with(cx: &Context, statuses: &[&str]) -> Result<(Inlet, Subscriber, Subscriber)> {
    let subscriber = Subscriber::start(|got| Reply::status(got.id.parse().unwrap_or(500)))?;
    let sink = Subscriber::accepting()?;
    let inlet = cx.route_with(&subscriber.url, retry_then_sink(2, &sink)).await?;
    inlet.send_all(statuses.iter().map(|id| Message::event(id))).await?;
    Ok((inlet, subscriber, sink))
}

async fn expect_failure_after(cx: &Context, attempts: usize, statuses: &[&str]) -> Result<()> {
    let (_, subscriber, sink) = answer_with(cx, statuses).await?;
    sink.wait_count(statuses.len()).await?;
    for status in statuses {
        ensure_eq!(subscriber.attempts(status), attempts, "attempts that got {status}");
    }
    Ok(())
}

async fn a_delivery_is_a_post_to_the_subscribers_url(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let inlet = cx.open_with(&cx.trigger("main", &format!("{}a/b?c=d", subscriber.url))).await?;
    inlet.send(Message::event("a")).await?;
    let got = subscriber.wait_for("a").await?;
    ensure_eq!(got.method, Method::POST);
    ensure_eq!(got.path, "/a/b?c=d");
    Event::read(&got).map(drop)
}

async fn every_2xx_is_a_success(cx: &Context) -> Result<()> {
    let statuses = ["200", "201", "202", "204", "299"];
    let (inlet, subscriber, sink) = answer_with(cx, &statuses).await?;
    subscriber.wait_ids(&statuses).await?;
    // The sentinel fails, so it takes as long as any wrongful retries would.
    cx.expect_only(&inlet, &sink, &[]).await?;
    subscriber.expect_no_repeats(|id| id == "sentinel")
}

async fn a_3xx_is_a_final_failure(cx: &Context) -> Result<()> {
    expect_failure_after(cx, 1, &["300", "304", "399"]).await
}

async fn passing_failures_are_retried(cx: &Context) -> Result<()> {
    expect_failure_after(cx, 3, &["404", "408", "409", "429", "500", "502", "503", "504"]).await
}

async fn other_client_errors_are_final(cx: &Context) -> Result<()> {
    expect_failure_after(cx, 1, &["400", "401", "403", "405", "410", "413", "415", "422"]).await
}

async fn an_unlisted_status_is_retried(cx: &Context) -> Result<()> {
    expect_failure_after(cx, 3, &["600"]).await
}

async fn an_overloaded_subscriber_is_given_time(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::answering(&[429, 429, 202])?;
    let delivery = json!({ "retry": 2, "backoffPolicy": "exponential", "backoffDelay": "PT0.2S" });
    cx.route_with(&subscriber.url, delivery).await?.send(Message::event("a")).await?;
    subscriber.wait_count(3).await?;
    expect_gaps(&subscriber, "a", &[200, 200])
}

async fn a_delivery_invites_a_reply(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    inlet.send(Message::event("a")).await?;
    let got = subscriber.wait_for("a").await?;
    let lists = got.headers.get_all("prefer").iter().filter_map(|value| value.to_str().ok());
    let invites = lists.flat_map(|list| list.split(',')).any(|wish| wish.trim() == "reply");
    ensure!(invites, "no Prefer: reply in {:?}", got.headers);
    Ok(())
}

async fn a_reply_may_be_binary_or_structured(cx: &Context) -> Result<()> {
    let structured = envelope("structured", json!({ "data": { "id": "structured" } }));
    let replier = Subscriber::start(move |got| match got.id.as_str() {
        "ask" => Reply::new(200, Message::event("binary")),
        "binary" => Reply::new(200, Message::structured(&structured)),
        _ => Reply::accept(),
    })?;
    cx.route(&replier).await?.send(Message::event("ask")).await?;
    for id in ["binary", "structured"] {
        ensure_eq!(arrival(&replier, id).await?.json(), json!({ "id": id }));
    }
    Ok(())
}

async fn the_body_of_a_202_is_not_routed(cx: &Context) -> Result<()> {
    // The true reply comes later, so it takes as long as the false one would.
    expect_reply_only_in_200(cx, &["202", "200"]).await
}
