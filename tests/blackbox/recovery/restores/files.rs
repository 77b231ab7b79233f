//! Manifests that are empty for a moment, cut short, or applied again.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{Message, Resource, Subscriber, ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Node};

use super::{MISSING, wait_closed, wait_missing};
use crate::support::topic_of;

scenarios!(both: pruned_objects_return_with_their_backlog);
scenarios!(embedded:
    a_pruned_trigger_leaves_new_events_to_the_fallback,
    a_pruned_broker_goes_when_it_is_deleted_or_its_time_is_up,
    a_pause_lasts_until_a_manifest_speaks_of_it,
    a_log_keeps_its_retention_while_its_config_map_is_gone,
);

const PRUNING: &[&str] = &["-f", "all.yaml", "--prune"];

fn broker() -> Resource {
    Resource::broker("test", "default")
}

fn trigger(name: &str, subscriber: &Subscriber) -> Resource {
    Resource::trigger("test", name, "default", &subscriber.url)
}

fn write(site: &Installation, file: &str, resources: &[&Resource]) -> Result<()> {
    let documents: Vec<_> = resources.iter().map(|it| format!("---\n{}\n", it.0)).collect();
    site.write(file, &documents.concat())
}

async fn command(site: &Installation, node: &Node, words: &str) -> Result<()> {
    let args: Vec<_> = words.split(' ').chain(["--server", &node.target().url]).collect();
    site.run(&args).await?.expect_success().map(drop)
}

async fn pruned_objects_return_with_their_backlog(site: &Installation) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let (broker, main) = (broker(), trigger("main", &subscriber));
    write(site, "all.yaml", &[&broker, &main])?;
    let node = site.start(PRUNING).await?;
    node.inlet()?.send(Message::event("delivered")).await?;
    subscriber.wait_for("delivered").await?;
    command(site, &node, "pause test/main").await?;
    node.target().wait_delivery(&main, json!({"state": "Paused", "backlog": 0})).await?;
    node.inlet()?.send(Message::event("waiting")).await?;

    write(site, "all.yaml", &[])?;
    node.target().wait_gone(&main).await?;
    wait_closed(&node.inlet()?).await?;
    node.terminate().await?;
    let node = site.start(PRUNING).await?;
    node.inlet()?.post(Message::event("refused")).await?.expect_status(404)?;
    let shown = node.target().metrics().await?;

    write(site, "all.yaml", &[&broker])?;
    node.target().wait_ready(&broker).await?;
    node.inlet()?.send(Message::event("between")).await?;
    write(site, "all.yaml", &[&broker, &main])?;
    node.target().wait_ready(&main).await?;
    let returned = node.target().get(&main).await?;
    command(site, &node, "resume test/main").await?;
    let all = ["delivered", "waiting", "between"];
    node.context.expect_only(&node.inlet()?, &subscriber, &all).await?;

    ensure_eq!(returned["status"]["delivery"]["state"], "Paused");
    for (resource, name) in [("brokers", "default"), ("triggers", "main")] {
        ensure_eq!(shown.sum(MISSING, &[("resource", resource), ("name", name)]), 1);
    }
    ensure_eq!(shown.sum(MISSING, &[("expires", "never")]), 0);
    wait_missing(&node, &[], 0).await
}

async fn a_pruned_trigger_leaves_new_events_to_the_fallback(site: &Installation) -> Result<()> {
    let (first, last) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let (broker, main) = (broker(), trigger("main", &first).option("paused", "true"));
    let fallback = trigger("fallback", &last).option("fallback", "true");
    write(site, "all.yaml", &[&broker, &fallback, &main])?;
    let node = site.start(PRUNING).await?;
    let inlet = node.inlet()?;
    inlet.send(Message::event("claimed")).await?;

    write(site, "all.yaml", &[&broker, &fallback])?;
    eventually("the fallback to get events", async || {
        inlet.send(Message::event("later")).await?;
        ensure!(last.count() > 0);
        Ok(())
    })
    .await?;
    write(site, "all.yaml", &[&broker, &fallback, &main.option("paused", "false")])?;
    first.wait_for("claimed").await?;
    ensure_eq!(last.attempts("claimed"), 0);
    Ok(())
}

async fn a_pruned_broker_goes_when_it_is_deleted_or_its_time_is_up(
    site: &Installation,
) -> Result<()> {
    for keep in ["P1D", "PT2S"] {
        let subscriber = Subscriber::accepting()?;
        let (broker, main) = (broker(), trigger("main", &subscriber).option("start", "earliest"));
        write(site, "all.yaml", &[&broker])?;
        let node = site.start(&[PRUNING, &["--keep-missing", keep]].concat()).await?;
        node.inlet()?.send(Message::event("old")).await?;
        write(site, "all.yaml", &[])?;
        wait_closed(&node.inlet()?).await?;
        if keep == "P1D" {
            wait_missing(&node, &[("resource", "brokers")], 1).await?;
            command(site, &node, "delete broker test/default").await?;
        }
        wait_missing(&node, &[("resource", "brokers")], 0).await?;

        write(site, "all.yaml", &[&broker, &main])?;
        node.target().wait_ready(&main).await?;
        node.context.expect_only(&node.inlet()?, &subscriber, &[]).await?;
        node.terminate().await?;
    }
    Ok(())
}

async fn a_log_keeps_its_retention_while_its_config_map_is_gone(site: &Installation) -> Result<()> {
    const MONTH: u64 = 30 * 24 * 3600 * 1000;
    let data = json!({"default.topic.config.retention.ms": MONTH.to_string()});
    let config = Resource::new("v1", "ConfigMap", "test", "month").field("data", data);
    let broker = broker().spec("config", config.reference());
    write(site, "all.yaml", &[&broker, &config])?;
    site.start(PRUNING).await?.terminate().await?;

    write(site, "all.yaml", &[&broker])?;
    let node = site.start(PRUNING).await?;
    node.target().wait_condition(&broker, "KafkaSettingsApplied", "False").await?;
    let log = topic_of(&node.context, &broker).await?;
    let stored = std::fs::read(site.folder().join(format!("data/logs/{log}/log.json")))?;
    ensure_eq!(serde_json::from_slice::<Value>(&stored)?["retention_ms"], MONTH);
    Ok(())
}

async fn a_pause_lasts_until_a_manifest_speaks_of_it(site: &Installation) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let (broker, main) = (broker(), trigger("main", &subscriber));
    write(site, "config/main.yaml", &[&broker, &main])?;
    let mut node = site.start(&["-f", "config"]).await?;
    let mut ended_by = Vec::new();
    for step in ["apply", "another file", "restart"] {
        command(site, &node, "pause test/main").await?;
        match step {
            "apply" => command(site, &node, "apply -f config").await?,
            "another file" => {
                let other = Resource::broker("test", "other");
                write(site, "config/other.yaml", &[&other])?;
                node.target().wait_ready(&other).await?;
            }
            _ => {
                node.terminate().await?;
                node = site.start(&["-f", "config"]).await?;
            }
        }
        let object = node.target().wait_ready(&main).await?;
        if object["metadata"]["annotations"]["switchyard.dev/paused"] != "true" {
            ended_by.push(step);
        }
    }
    ensure!(ended_by.is_empty(), "the pause was ended by {ended_by:?}");
    node.inlet()?.send(Message::event("held")).await?;
    node.target().wait_delivery(&main, json!({"state": "Paused", "backlog": 1})).await?;
    ensure_eq!(subscriber.count(), 0);

    write(site, "config/main.yaml", &[&broker, &main.option("paused", "false")])?;
    subscriber.expect_exactly(&["held"]).await
}
