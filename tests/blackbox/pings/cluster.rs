//! PingSources on a real API server, with Switchyard's CRDs or Knative's. They have no class, so
//! the cluster must be the caller's own.

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{Context, Subscriber, condition, ensure_eq};

use super::ticks::{every_second, expect_each_second_once, wait_ticking};

pub(crate) async fn run(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let broker = cx.named_broker("clock");
    let source = every_second(cx, "tick", json!({"ref": broker.reference()}));
    let trigger = (cx.trigger("ticks", &subscriber.url).spec("broker", json!("clock")))
        .option("selector", &source.reference().to_string());
    cx.ready(&broker).await?;
    let address = cx.target.get(&broker).await?["status"]["address"]["url"].clone();
    ensure_eq!(cx.ready(&source).await?["status"]["sinkUri"], address);
    cx.ready(&trigger).await?;
    let mut ticks = wait_ticking(&subscriber, "tick").await?;
    // A Trigger keeps no order among partitions.
    ticks.sort_unstable();
    expect_each_second_once(&ticks)?;

    // No schema can check these, so the status tells.
    for (field, value) in [("schedule", "61 * * * *"), ("timezone", "Europe/Olso")] {
        let bad = every_second(cx, field, json!({"uri": subscriber.url})).spec(field, json!(value));
        let ready = condition(&cx.unready(&bad).await?, "Ready").to_string();
        ensure!(ready.contains(&format!("spec.{field}")), "{ready}");
        cx.target.delete(&bad).await?;
    }
    cx.target.delete(&source).await
}
