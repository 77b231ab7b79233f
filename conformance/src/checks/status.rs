//! What a Trigger's status says of its deliveries.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::retry_then_sink;
use crate::{
    ClosedPort, Context, Need, Reply, Subscriber, condition, count_down, ensure_eq, eventually,
    numbered,
};

register! {
    Extensions: [
        status_shows_the_backlog_its_age_and_the_last_error,
        an_unreachable_subscribers_backlog_waits_for_it,
    ],
}

fn time(value: &Value) -> Result<Timestamp> {
    Ok(value.as_str().with_context(|| format!("{value} is no time"))?.parse()?)
}

async fn status_shows_the_backlog_its_age_and_the_last_error(cx: &Context) -> Result<()> {
    cx.needs(Need::OwnSchema)?;
    let subscriber = Subscriber::start(|got| match (got.id.starts_with("bad"), got.attempt) {
        (true, 1) => Reply::status(502),
        _ => Reply::accept(),
    })?;
    let waiting = |delay| {
        cx.trigger("main", &subscriber.url).delivery(json!({ "retry": 1, "backoffDelay": delay }))
    };
    let trigger = waiting("PT1H");
    let inlet = cx.open_with(&trigger).await?;
    // Times in a status have whole seconds.
    let before = Timestamp::now() - Duration::from_secs(1);
    let ids = [numbered("bad", 7), numbered("good", 30)].concat();
    inlet.send_ids(&ids).await?;
    let after = Timestamp::now();
    subscriber.wait_ids(&ids).await?;

    let (object, failed_at) = eventually("the backlog and the error", async || {
        let object = cx.target.get(&trigger).await?;
        ensure_eq!(object["status"]["delivery"]["backlog"], 7);
        let failed_at = time(&object["status"]["delivery"]["lastError"]["time"])?;
        Ok((object, failed_at))
    })
    .await?;
    let delivery = &object["status"]["delivery"];
    let oldest = time(&delivery["oldestUnsettledTime"])?;
    ensure!((before..=after).contains(&oldest), "sent from {before} to {after}: {delivery}");
    ensure!((before..=Timestamp::now()).contains(&failed_at), "sent after {before}: {delivery}");
    ensure!(delivery["lastError"]["message"].to_string().contains("502"), "{delivery}");
    ensure_eq!(condition(&object, "Ready")["status"], "True");

    cx.ready(&waiting("PT0.01S")).await?;
    let settled = json!({ "state": "Flowing", "backlog": 0, "oldestUnsettledTime": null });
    let object = cx.target.wait_delivery(&trigger, settled).await?;
    ensure_eq!(condition(&object, "Delivering")["status"], "True");
    Ok(())
}

async fn an_unreachable_subscribers_backlog_waits_for_it(cx: &Context) -> Result<()> {
    let (port, sink) = (ClosedPort::reserve()?, Subscriber::accepting()?);
    let trigger = cx.trigger("main", &port.url).delivery(retry_then_sink(1, &sink));
    let (inlet, ids) = (cx.open_with(&trigger).await?, numbered("e", 1000));
    let started = Instant::now();
    inlet.send_burst(&ids, &json!({})).await?;
    let says_so = |it: &Value| condition(it, "Delivering")["reason"] == "Unreachable";
    let object = cx.target.wait_until(&trigger, "call its subscriber unreachable", says_so).await?;
    if cx.target.offers(Need::OwnSchema).is_ok() {
        ensure_eq!(object["status"]["delivery"]["state"], "Unreachable");
    }
    let warning = condition(&object, "Delivering");
    for (field, value) in [("status", "False"), ("severity", "Warning")] {
        ensure_eq!(warning[field], value, "{field}");
    }
    ensure_eq!(condition(&object, "Ready")["status"], "True");

    let subscriber = port.open(|_| Reply::accept())?;
    let outage = started.elapsed().as_secs() as usize;
    let left = async || Ok(ids.len().saturating_sub(subscriber.count() + sink.count()));
    count_down("the backlog to drain", left).await?;
    let mut ended = [subscriber.ids(), sink.ids()].concat();
    ended.sort();
    ensure!(ended == ids, "not every event ended in exactly one place");
    // The first failures and the probes are real attempts.
    let spent = sink.count();
    ensure!(spent <= 100 + 3 * outage, "{spent} events used their retries in {outage} s");
    Ok(())
}
