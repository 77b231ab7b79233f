//! A Broker and its Triggers leave Kubernetes unseen, and are restored with new UIDs.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::load::Load;
use super::run::{Run, Subject};
use super::tally::SENDERS;
use super::{Cluster, Plan, Report};
use crate::process::{Backend, Crds, Installation, Kubernetes, Node};
use switchyard_conformance::{Context, Resource, ensure_eq};

const NAMESPACE: &str = "test";
/// What the API server sets on a new object.
const NOT_RESTORED: [&str; 5] =
    ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"];

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    BeforeStart,
    WhileRunning,
    IntoNewCluster,
}

/// Runs a new installation through restores, on an API server and a Kafka node of its own.
/// Three faults cover every kind.
pub async fn restores(binary: &Path, plan: Plan) -> Result<Report> {
    // `--kafka` overrides the back end, and the topics go with the cluster.
    let site = Installation::new(binary, Backend::Embedded)?;
    let (kafka, (cluster, cx)) = tokio::try_join!(Cluster::start(1), new_cluster())?;
    let bootstrap = kafka.bootstrap();
    let mut restore = Restore { site: &site, bootstrap, cluster, cx, controller: None };
    let data_plane = restore.launch(&["--roles", "ingress,dispatcher"]).await?;
    restore.start_controller(&[]).await?;
    let load = Load::start(&restore.cx, plan.rate).await?;
    load.set_inlet(0, Some(data_plane.inlet()?));

    let mut run = Run::new(load, plan);
    let kinds = [Fault::WhileRunning, Fault::BeforeStart, Fault::IntoNewCluster];
    let outcome = run.inject(&mut restore, &kinds).await;
    Ok(run.finish("kafka, restores", &site, outcome).await)
}

async fn new_cluster() -> Result<(Kubernetes, Context)> {
    let cluster = Kubernetes::start_without_controllers(Crds::Own).await?;
    let target = cluster.target().await?;
    Ok((cluster, Context::new(target, NAMESPACE)))
}

struct Restore<'a> {
    site: &'a Installation,
    bootstrap: String,
    cluster: Kubernetes,
    cx: Context,
    controller: Option<Node>,
}

impl Subject for Restore<'_> {
    type Fault = Fault;

    fn name(fault: Fault) -> &'static str {
        match fault {
            Fault::BeforeStart => "restore: before the controller starts",
            Fault::WhileRunning => "restore: while the controller runs",
            Fault::IntoNewCluster => "restore: into a new cluster",
        }
    }

    async fn suffer(&mut self, fault: Fault, load: &Load, rng: &mut Rng) -> Result<()> {
        let mut backup = self.back_up(load, rng).await?;
        let topic = self.topic().await?;
        let replacement = match fault {
            Fault::IntoNewCluster => Some(new_cluster().await?),
            _ => None,
        };
        load.pile_up().await?;
        self.controller.take().context("no controller runs")?.terminate().await?;

        let mut flags = Vec::new();
        if let Some(replacement) = replacement {
            let landmark = ["get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}"];
            flags = vec!["--rebind-from".into(), self.cluster.kubectl(&landmark).await?];
            (self.cluster, self.cx) = replacement;
        } else {
            for resource in &backup {
                self.cx.target.patch(resource, &json!({"metadata": {"finalizers": null}})).await?;
                self.cx.target.delete(resource).await?;
            }
        }
        let flags: Vec<_> = flags.iter().map(String::as_str).collect();

        rng.shuffle(&mut backup);
        if fault != Fault::BeforeStart {
            load.set_broker_missing(true);
            self.start_controller(&flags).await?;
            load.wait_more_refused(SENDERS as u64).await?;
        }
        for resource in &backup {
            self.cx.apply(resource).await?;
            // Events then come while the Triggers that follow are still missing.
            if fault != Fault::BeforeStart && resource.kind() == "Broker" {
                load.wait_more_accepted(2 * SENDERS as u64).await?;
            }
        }
        if fault == Fault::BeforeStart {
            self.start_controller(&flags).await?;
        }
        load.set_broker_missing(false);

        // A restored status says nothing of the controller, but the answer to an edit does.
        let edit = json!({"spec": {"delivery": {"retry": rng.u32(1000..1_000_000)}}});
        self.cx.target.patch(&self.cx.broker(), &edit).await?;
        ensure_eq!(self.topic().await?, topic);
        Ok(())
    }
}

impl Restore<'_> {
    async fn launch(&self, flags: &[&str]) -> Result<Node> {
        let kubeconfig = self.cluster.kubeconfig().to_string_lossy();
        let mode = ["--kubernetes", "--kubeconfig", &kubeconfig, "--kafka", &self.bootstrap];
        self.site.start(&[&mode, flags].concat()).await
    }

    async fn start_controller(&mut self, flags: &[&str]) -> Result<()> {
        let role = ["--roles", "controller", "--ingress-url", "http://ingress.test"];
        self.controller = Some(self.launch(&[&role, flags].concat()).await?);
        Ok(())
    }

    /// The Broker and its Triggers, each with or without its status.
    async fn back_up(&self, load: &Load, rng: &mut Rng) -> Result<Vec<Resource>> {
        let mut objects = self.cx.target.list_like(&load.trigger).await?;
        ensure!(!objects.is_empty(), "there is no Trigger");
        objects.push(self.cx.target.get(&self.cx.broker()).await?);
        for object in &mut objects {
            NOT_RESTORED.iter().for_each(|field| object["metadata"][field] = Value::Null);
            match rng.bool() {
                true => object["status"] = Value::Null,
                false => object["status"]["observedGeneration"] = 1.into(),
            }
        }
        Ok(objects.into_iter().map(Resource).collect())
    }

    async fn topic(&self) -> Result<Value> {
        let mut broker = self.cx.target.wait_ready(&self.cx.broker()).await?;
        Ok(broker["status"]["annotations"]["default.topic"].take())
    }
}
