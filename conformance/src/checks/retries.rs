//! When a delivery is tried again, and after how long. Waits are checked from below, since a busy
//! machine may make any of them longer.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::retry_then_sink;
use crate::{ClosedPort, Context, Message, Reply, Subscriber, numbered};

register! {
    Conventions: [
        linear_backoff_grows_by_the_delay,
        backoff_defaults_to_exponential_from_200_ms,
        a_timeout_ends_an_attempt,
        retry_after_is_obeyed_up_to_a_limit,
        retry_after_is_ignored_without_a_limit,
        retry_after_below_its_limit_is_waited_and_junk_is_not,
    ],
    Extensions: [
        refused_connections_are_retried,
        backoff_max_caps_each_wait,
        light_traffic_to_an_unreachable_subscriber_uses_every_retry,
    ],
}

/// Timers may round a wait down by about this much.
const CLOCK_GRAIN: Duration = Duration::from_millis(5);

pub(super) fn expect_gaps(subscriber: &Subscriber, id: &str, least_millis: &[u64]) -> Result<()> {
    let gaps = subscriber.gaps(id);
    let long_enough = gaps
        .iter()
        .zip(least_millis)
        .all(|(gap, least)| *gap + CLOCK_GRAIN >= Duration::from_millis(*least));
    ensure!(
        long_enough && gaps.len() == least_millis.len(),
        "{id} waited {gaps:?}, expected at least {least_millis:?} ms"
    );
    Ok(())
}

pub(super) async fn expect_backoff(
    cx: &Context,
    mut delivery: Value,
    least_millis: &[u64],
) -> Result<()> {
    let (subscriber, sink) = (Subscriber::answering(&[503])?, Subscriber::accepting()?);
    delivery["retry"] = json!(least_millis.len());
    delivery["deadLetterSink"] = json!({ "uri": sink.url });
    cx.route_with(&subscriber.url, delivery).await?.send(Message::event("a")).await?;
    sink.wait_for("a").await?;
    expect_gaps(&subscriber, "a", least_millis)
}

async fn linear_backoff_grows_by_the_delay(cx: &Context) -> Result<()> {
    let delivery = json!({ "backoffPolicy": "linear", "backoffDelay": "PT0.2S" });
    expect_backoff(cx, delivery, &[200, 400, 600]).await
}

async fn backoff_defaults_to_exponential_from_200_ms(cx: &Context) -> Result<()> {
    expect_backoff(cx, json!({}), &[200, 400, 800]).await
}

async fn a_timeout_ends_an_attempt(cx: &Context) -> Result<()> {
    let (subscriber, sink) = (Subscriber::start(|_| Reply::hang())?, Subscriber::accepting()?);
    let mut delivery = retry_then_sink(1, &sink);
    delivery["timeout"] = json!("PT2S");
    cx.route_with(&subscriber.url, delivery).await?.send(Message::event("a")).await?;
    sink.wait_for("a").await?;
    // The broker's clock starts before the subscriber sees the request.
    expect_gaps(&subscriber, "a", &[500])
}

/// Asks for the wait that the event's subject holds, once.
fn asking_to_wait(status: u16) -> Result<Subscriber> {
    Subscriber::start(move |got| match (got.attempt, got.attribute("subject")) {
        (1, Some(wait)) => Reply::new(status, Message::default().with_header("retry-after", wait)),
        _ => Reply::accept(),
    })
}

async fn retry_after_is_obeyed_up_to_a_limit(cx: &Context) -> Result<()> {
    let subscriber = asking_to_wait(429)?;
    let delivery = json!({ "retry": 1, "backoffDelay": "PT0.05S", "retryAfterMax": "PT2S" });
    let inlet = cx.route_with(&subscriber.url, delivery).await?;
    let cases = [
        ("seconds", "1", 1000),
        ("capped", "86400", 2000),
        ("date", "Fri, 01 Jan 2100 00:00:00 GMT", 2000),
        ("junk", "soon", 50),
    ];
    inlet.send_all(cases.map(|(id, wait, _)| Message::event(id).with("subject", wait))).await?;
    subscriber.wait_count(2 * cases.len()).await?;
    cases.iter().try_for_each(|(id, _, least)| expect_gaps(&subscriber, id, &[*least]))
}

async fn retry_after_is_ignored_without_a_limit(cx: &Context) -> Result<()> {
    let subscriber = asking_to_wait(503)?;
    let inlet = cx.route_with(&subscriber.url, json!({ "retry": 1 })).await?;
    inlet.send(Message::event("a").with("subject", "86400")).await?;
    subscriber.expect_exactly(&["a", "a"]).await
}

/// The limit is a day, so an event that was wrongly held until then never arrives.
async fn retry_after_below_its_limit_is_waited_and_junk_is_not(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::start(|got| {
        let soon = Timestamp::now() + Duration::from_secs(3);
        let wait = match (got.attempt, got.attribute("subject")) {
            (1, Some(wait)) => wait.to_owned(),
            (1, None) => soon.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
            _ => return Reply::accept(),
        };
        Reply::new(429, Message::default().with_header("retry-after", &wait))
    })?;
    let delivery = json!({ "retry": 1, "backoffDelay": "PT0.3S", "retryAfterMax": "P1D" });
    let inlet = cx.route_with(&subscriber.url, delivery).await?;
    let cases = [
        ("seconds", "2", 2000),
        ("zero", "0", 300),
        ("past", "Sat, 01 Jan 2000 00:00:00 GMT", 300),
        ("negative", "-86400", 300),
        ("words", "86400 seconds", 300),
    ];
    inlet.send(Message::event("date")).await?;
    inlet.send_all(cases.map(|(id, wait, _)| Message::event(id).with("subject", wait))).await?;
    subscriber.wait_count(2 * (cases.len() + 1)).await?;
    // A date has whole seconds.
    expect_gaps(&subscriber, "date", &[2000])?;
    cases.iter().try_for_each(|(id, _, least)| expect_gaps(&subscriber, id, &[*least]))
}

async fn backoff_max_caps_each_wait(cx: &Context) -> Result<()> {
    let (subscriber, sink) = (Subscriber::answering(&[503])?, Subscriber::accepting()?);
    let delivery =
        json!({ "retry": 3, "backoffDelay": "PT1H", "deadLetterSink": { "uri": sink.url } });
    let trigger = cx.trigger("main", &subscriber.url).delivery(delivery);
    cx.open_with(&trigger.option("backoff-max", "PT0.3S")).await?.send(Message::event("a")).await?;
    sink.wait_for("a").await?;
    expect_gaps(&subscriber, "a", &[300; 3])
}

async fn light_traffic_to_an_unreachable_subscriber_uses_every_retry(cx: &Context) -> Result<()> {
    let (port, sink) = (ClosedPort::reserve()?, Subscriber::accepting()?);
    let inlet = cx.route_with(&port.url, retry_then_sink(5, &sink)).await?;
    for id in numbered("e", 5) {
        let sent = Instant::now();
        inlet.send(Message::event(&id)).await?;
        let waited = sink.wait_for(&id).await?.at - sent;
        let backoffs = Duration::from_millis(20 + 40 + 60 + 80 + 100);
        ensure!(waited + 5 * CLOCK_GRAIN >= backoffs, "{id} was given up after {waited:?}");
    }
    cx.wait_counter("switchyard_delivery_attempts_total", &[("outcome", "failure")], 5 * 6).await
}

async fn refused_connections_are_retried(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let delivery = json!({ "retry": 100, "backoffPolicy": "linear", "backoffDelay": "PT0.05S" });
    cx.route_with(&port.url, delivery).await?.send(Message::event("a")).await?;
    crate::eventually("a failed attempt", async || {
        let labels = [("outcome", "failure")];
        ensure!(cx.counter("switchyard_delivery_attempts_total", &labels).await? > 0);
        Ok(())
    })
    .await?;
    port.open(|_| Reply::accept())?.expect_exactly(&["a"]).await
}
