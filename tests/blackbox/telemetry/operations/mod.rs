//! Logs, profiles, the ConfigMaps for telemetry, and backups.

mod monitoring;

use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{
    Client, Context, Inlet, Message, Resource, Subscriber, ensure_eq, eventually,
};
use switchyard_testkit::Collector;
use switchyard_testkit::process::{Backend, Installation, Node};

use crate::support::commands::client;

scenarios!(embedded: an_operator_changes_the_log_level_and_profiles, a_backup_restores_the_backlog);
scenarios!(embedded: a_standalone_server_follows_config_maps);

const TOKENS: &str = "\
token-of-the-operator,operator,1,\"switchyard:write:*\"
token-of-the-auditor,auditor,2,\"switchyard:read:*\"
token-of-the-tenant,tenant,3,\"switchyard:write:shop\"
";
const PROFILE: &str = "/debug/pprof/profile";

async fn an_operator_changes_the_log_level_and_profiles(site: &Installation) -> Result<()> {
    site.run(&["serve", "--log-level", "degub"]).await?.expect_failure(&["degub", "debug"])?;
    site.write("tokens", TOKENS)?;
    let guarded = ["--token-file", "tokens", "--admin-authentication"];
    let flags = ["--log-format", "json", "--log-level", "warn", "--profiling"];
    let node = site.start(&[&guarded[..], &flags].concat()).await?;
    let level = async |who: &str, words: &str| {
        client(site, &node, &format!("log-level --token token-of-the-{who} {words}")).await
    };
    level("auditor", "info").await?.expect_failure(&["may not write /debug/loglevel"])?;
    level("operator", "loud").await?.expect_failure(&["invalid log level"])?;
    ensure_eq!(level("operator", "info").await?.expect_success()?.trim(), "info");
    ensure_eq!(level("operator", "--reset").await?.expect_success()?.trim(), "warn");
    let log = node.process.stderr();
    let entries = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let informative: Vec<_> = entries.iter().filter(|entry| entry["level"] == "info").collect();
    ensure!(informative.first().is_some_and(|it| it["from"] == "warn" && it["time"].is_string()));

    let profile = async |who: &str, seconds: &str| {
        let token = format!("Bearer token-of-the-{who}");
        let url = format!("{}{PROFILE}?seconds={seconds}", node.target().url);
        let message = Message::default().with_header("authorization", &token);
        Client::http1().request(http::Method::GET, &url, message).await
    };
    profile("tenant", "1").await?.expect_refusal(403, "may not read")?;
    profile("operator", "301").await?.expect_refusal(400, "from 1 to 300")?;
    let taken = profile("operator", "1").await?.expect_status(200)?;
    ensure!(taken.text().contains("nanoseconds"), "the profile lacks its sample types");
    node.terminate().await
}

async fn a_backup_restores_the_backlog(site: &Installation) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let node = site.start(&[]).await?;
    let trigger = node.context.trigger("main", &subscriber.url);
    let inlet = node.context.open_with(&trigger).await?;
    inlet.send(Message::event("delivered")).await?;
    subscriber.wait_for("delivered").await?;
    let paused = trigger.clone().option("paused", "true");
    node.context.ready(&paused).await?;
    node.target().wait_delivery(&paused, json!({"state": "Paused"})).await?;
    inlet.send(Message::event("waiting")).await?;
    node.terminate().await?;

    let elsewhere = Installation::new(crate::support::scenario::binary(), Backend::Embedded)?;
    let mut copy = Command::new("cp");
    ensure!(
        copy.arg("-R").arg(site.folder().join(".")).arg(elsewhere.folder()).status()?.success()
    );
    let restored = elsewhere.start(&[]).await?;
    let resume = json!({"metadata": {"annotations": {"switchyard.dev/paused": null}}});
    restored.target().patch(&trigger, &resume).await?;
    subscriber.wait_for("waiting").await?;
    ensure_eq!(subscriber.arrivals(), ["delivered", "waiting"]);
    restored.terminate().await
}

async fn a_standalone_server_follows_config_maps(site: &Installation) -> Result<()> {
    let node = start_with_quick_exports(site.serve_command(&[]), site).await?;
    telemetry_follows_the_config_maps(&node.context, "switchyard", &node).await?;
    node.terminate().await
}

async fn start_with_quick_exports(mut serve: Command, site: &Installation) -> Result<Node> {
    serve.env("OTEL_BSP_SCHEDULE_DELAY", "50");
    Node::attach(site.spawn(serve)?).await
}

/// A replica with no controller knows of them only through the revisions.
pub(crate) async fn a_replica_follows_config_maps(cx: &Context, site: &Installation) -> Result<()> {
    let serve = site.serve_command(&["--kubernetes", "--roles", "ingress"]);
    let replica = start_with_quick_exports(serve, site).await?;
    telemetry_follows_the_config_maps(cx, &site.name, &replica).await?;
    replica.terminate().await
}

async fn telemetry_follows_the_config_maps(
    cx: &Context,
    system_namespace: &str,
    replica: &Node,
) -> Result<()> {
    let config =
        |name, data| Resource::new("v1", "ConfigMap", system_namespace, name).field("data", data);
    let expect_profile = async |status| {
        let ask = async || replica.target().fetch(&format!("{PROFILE}?seconds=0")).await;
        eventually("the setting to arrive", async || ask().await?.expect_status(status)).await
    };
    cx.ready(&cx.broker()).await?;
    let inlet = Inlet::new(format!("{}/{}/default", replica.inlet()?.origin(), cx.namespace));
    let collector = Collector::start()?;
    expect_profile(404).await?;

    let url = format!("{}/api/v2/spans", collector.url);
    let tracing = json!({"backend": "zipkin", "zipkin-endpoint": url, "sample-rate": "1"});
    let tracing = config("config-tracing", tracing);
    cx.target.apply(&tracing).await?;
    let span = eventually("a span for Zipkin", async || {
        inlet.send(Message::event("zipkin")).await?;
        let export = collector.exports("/api/v2/spans").pop().context("no export")?;
        Ok(serde_json::from_slice::<Value>(&export.body)?[0].take())
    });
    let span = span.await?;
    ensure_eq!(span["localEndpoint"]["serviceName"], "switchyard");
    ensure!(span["traceId"].as_str().is_some_and(|id| id.len() == 32), "{span}");

    let logging = config("config-logging", json!({"loglevel.switchyard": "info,unused=off"}));
    let observability = json!({
        "tracing-protocol": "http/protobuf", "tracing-endpoint": collector.url,
        "tracing-sampling-rate": "1", "runtime-profiling": "enabled",
        "metrics-protocol": "http/protobuf", "metrics-endpoint": collector.url,
        "metrics-export-interval": "500ms",
    });
    let observability = config("config-observability", observability);
    cx.target.apply(&logging).await?;
    cx.target.apply(&observability).await?;
    expect_profile(400).await?;
    eventually("OTLP and the new level", async || {
        inlet.send(Message::event("otlp")).await?;
        ensure!(!collector.spans().is_empty() && !collector.metrics().is_empty());
        ensure!(replica.target().fetch("/debug/loglevel").await?.text().contains("unused=off"));
        Ok(())
    })
    .await?;

    for config_map in [tracing, logging, observability] {
        cx.target.delete(&config_map).await?;
    }
    expect_profile(404).await.map(drop)
}
