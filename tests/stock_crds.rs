//! The conformance suite, sinks, sources and policies on Knative's own CRDs, which are not part
//! of this project.
//!
//! `KNATIVE_CRDS=DIR cargo test --test stock_crds`, with the services of `scripts/services`.

#[path = "blackbox/knative/parity/beside.rs"]
mod beside;
#[path = "blackbox/pings/cluster.rs"]
mod pings;
#[path = "blackbox/kubernetes/policy_flow.rs"]
mod policy_flow;
#[path = "blackbox/pings/ticks.rs"]
mod ticks;
#[path = "blackbox/kubernetes/topic_flow.rs"]
mod topic_flow;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::ensure_eq;
use switchyard_testkit::process::{Backend, Crds, Installation, Kubernetes};

async fn cluster_and_binary() -> Result<(Kubernetes, PathBuf)> {
    let crds = std::env::var_os("KNATIVE_CRDS").context("set KNATIVE_CRDS to a folder of CRDs")?;
    let cluster =
        Kubernetes::start_without_controllers(Crds::Knative(std::path::absolute(crds)?)).await?;
    let binary = std::env::var_os("SWITCHYARD_BIN");
    let binary = binary.unwrap_or_else(|| env!("CARGO_BIN_EXE_switchyard").into());
    Ok((cluster, std::path::absolute(binary)?))
}

#[tokio::test]
async fn knatives_settings_are_followed_and_its_kinds_are_left() -> Result<()> {
    let (cluster, binary) = cluster_and_binary().await?;
    let site = Installation::new(binary, Backend::Embedded)?;
    beside::run(&site, &cluster).await.with_context(|| site.log_excerpt(""))
}

#[tokio::test]
async fn every_check_passes_on_knatives_crds() -> Result<()> {
    let (cluster, binary) = cluster_and_binary().await?;
    let site = Installation::new(&binary, Backend::Kafka)?;

    let excuses = ["--no-admission", "only a webhook", "Knative's CRDs lack", "needs a standalone"];
    site.expect_conformance_on(&cluster, &["--no-admission"], &excuses).await?;
    let panics = site.log_excerpt("panicked at");
    ensure!(panics.is_empty(), "{panics}");

    let site = Installation::new(binary, Backend::Embedded)?;
    let cx = topic_flow::context(&site, &cluster).await?;
    let node = topic_flow::serve(&site, &cluster, &["--take-kinds=KafkaSink,KafkaSource"]).await?;
    topic_flow::run(&site, &cx).await.with_context(|| site.log_excerpt(""))?;
    node.terminate().await?;
    policy_flow::run(&site, &cluster, &cx).await
}

#[tokio::test]
async fn ping_sources_are_left_to_knative_until_taken() -> Result<()> {
    let (cluster, binary) = cluster_and_binary().await?;
    let site = Installation::new(binary, Backend::Embedded)?;
    let cx = topic_flow::context(&site, &cluster).await?;
    let left = ticks::every_second(&cx, "left", json!({"ref": cx.broker().reference()}));
    cx.apply(&left).await?;
    let node = topic_flow::serve(&site, &cluster, &[]).await?;
    cx.ready(&cx.broker()).await?;
    node.terminate().await?;
    ensure_eq!(cx.target.get(&left).await?["status"], Value::Null);

    let node = topic_flow::serve(&site, &cluster, &["--take-kinds=PingSource"]).await?;
    cx.target.wait_ready(&left).await?;
    pings::run(&cx).await.with_context(|| site.log_excerpt(""))?;
    node.terminate().await
}
