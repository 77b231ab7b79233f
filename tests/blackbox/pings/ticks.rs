//! Making PingSources, and checking the ticks that a subscriber got from them.

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use switchyard_conformance::{Context, Resource, Subscriber, eventually};

pub(crate) fn every_second(cx: &Context, name: &str, sink: Value) -> Resource {
    let spec = json!({"schedule": "* * * * * *", "sink": sink});
    cx.object("sources.knative.dev/v1", "PingSource", name).field("spec", spec)
}

pub(crate) fn now() -> i64 {
    Timestamp::now().as_second()
}

/// The `time` of each request from this source, in the order of arrival.
pub(crate) fn ticks(subscriber: &Subscriber, source: &str) -> Result<Vec<i64>> {
    let (mut ticks, end) = (Vec::new(), format!("/pingsources/{source}"));
    for request in subscriber.requests() {
        if request.message.attribute("source").is_some_and(|it| it.ends_with(&end)) {
            let time: Timestamp = request.message.attribute("time").context("no time")?.parse()?;
            ensure!(request.id.ends_with(&format!("-{}", time.as_second())), "{}", request.id);
            ticks.push(time.as_second());
        }
    }
    Ok(ticks)
}

/// Waits until the source has ticked twice more, and gives all its ticks.
pub(crate) async fn wait_ticking(subscriber: &Subscriber, source: &str) -> Result<Vec<i64>> {
    let until = now() + 2;
    eventually(&format!("{source} to tick"), async || {
        let ticks = ticks(subscriber, source)?;
        ensure!(ticks.iter().any(|&tick| tick >= until), "it has {ticks:?}");
        Ok(ticks)
    })
    .await
}

pub(crate) fn expect_each_second_once(ticks: &[i64]) -> Result<()> {
    ensure!(ticks.windows(2).all(|pair| pair[0] + 1 == pair[1]), "the ticks are {ticks:?}");
    Ok(())
}
