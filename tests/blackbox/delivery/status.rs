//! A Trigger's status tells of trouble that no subscriber caused.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{Message, Subscriber, condition, ensure_eq, eventually, numbered};
use switchyard_testkit::process::Installation;

use crate::recovery::crashes::NO_DISPATCHER;
use crate::support::fleet::DELIVERIES;
use crate::support::topic_of;

scenarios!(both: a_trigger_with_no_dispatcher_shows_a_stall, a_gap_left_by_retention_is_shown);

fn expect_warning(trigger: &Value, reason: &str) -> Result<()> {
    let warning = condition(trigger, "Delivering");
    ensure!(warning["status"] == "False" && warning["reason"] == reason, "{}", trigger["status"]);
    ensure_eq!(condition(trigger, "Ready")["status"], "True");
    Ok(())
}

async fn a_trigger_with_no_dispatcher_shows_a_stall(site: &Installation) -> Result<()> {
    let (node, subscriber) = (site.start(NO_DISPATCHER).await?, Subscriber::accepting()?);
    let (trigger, ids) = (node.context.trigger("main", &subscriber.url), numbered("e", 20));
    node.context.open_with(&trigger).await?.send_ids(&ids).await?;
    let stalled = node.target().wait_delivery(&trigger, json!({ "state": "Stalled" })).await?;
    expect_warning(&stalled, "Stalled")?;
    let delivery = &stalled["status"]["delivery"];
    ensure!(delivery["message"].to_string().contains("dispatcher"), "{delivery}");
    node.terminate().await?;

    let node = site.start(&[]).await?;
    subscriber.expect_exactly(&ids).await?;
    let flowing = json!({ "state": "Flowing", "backlog": 0 });
    let healed = node.target().wait_delivery(&trigger, flowing).await?;
    ensure_eq!(condition(&healed, "Delivering")["status"], "True");
    Ok(())
}

/// Whether any file under `path` holds this text.
fn holds(path: &Path, text: &str) -> Result<bool> {
    if !path.is_dir() {
        return Ok(String::from_utf8_lossy(&fs::read(path)?).contains(text));
    }
    fs::read_dir(path)?.try_fold(false, |found, entry| Ok(found || holds(&entry?.path(), text)?))
}

async fn a_gap_left_by_retention_is_shown(site: &Installation) -> Result<()> {
    let (node, subscriber) = (site.start(NO_DISPATCHER).await?, Subscriber::accepting()?);
    let (cx, trigger) = (&node.context, node.context.trigger("main", &subscriber.url));
    cx.open_with(&trigger).await?.send_ids(&numbered("doomed", 40)).await?;
    if let Some(kafka) = site.kafka() {
        // Kafka looks for expired records only every few minutes.
        let topic = topic_of(cx, &cx.broker()).await?;
        tokio::try_join!(kafka.expire(&topic, 0), kafka.expire(&topic, 1))?;
    } else {
        cx.ready(&cx.broker().option("retention", "PT1S")).await?;
        eventually("the events to expire", async || {
            ensure!(!holds(&site.folder().join("data"), "doomed")?, "they are still on disk");
            Ok(())
        })
        .await?;
        cx.ready(&cx.broker().option("retention", "P1D")).await?;
    }
    node.terminate().await?;

    let node = site.start(&[]).await?;
    node.inlet()?.send(Message::event("later")).await?;
    subscriber.expect_exactly(&["later"]).await?;
    let shown = json!({ "missed": 40, "backlog": 0, "state": "Flowing" });
    expect_warning(&node.target().wait_delivery(&trigger, shown).await?, "RetentionGap")?;
    node.context.wait_counter(DELIVERIES, &[("outcome", "missed")], 40).await?;
    ensure!(!site.log_excerpt("retention").is_empty(), "the log does not tell of the gap");
    Ok(())
}
