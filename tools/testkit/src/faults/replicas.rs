//! Faults of several replicas and of the Kafka nodes under them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use super::load::Load;
use super::run::{Run, Subject};
use super::tally::SENDERS;
use super::{Cluster, Plan, Report};
use crate::process::{Backend, Installation, Node};
use switchyard_conformance::eventually;

/// Half the default, so that more faults fit in a run.
const SESSION_TIMEOUT: Duration = Duration::from_secs(4);
/// The share of faults that hit a dispatcher when the roles are apart.
const DISPATCHER_SHARE: f32 = 0.7;

#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// Three replicas with every role; six faults cover every kind.
    Replicas,
    /// A controller, two ingresses and two dispatchers; the first four faults spare Kafka.
    RolesApart,
}

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Terminate,
    Pause,
    Freeze,
    KillLeader,
    KillCoordinator,
}

/// Kafka's nodes are slow to return, so they get fewer turns.
const FAULTS: &[Fault] = &[
    Fault::Kill,
    Fault::Freeze,
    Fault::Terminate,
    Fault::Pause,
    Fault::KillLeader,
    Fault::KillCoordinator,
    Fault::Kill,
    Fault::Terminate,
    Fault::Pause,
];

/// Runs a new installation through faults on a cluster of three nodes.
pub async fn kafka(
    binary: &Path,
    cluster: &mut Cluster,
    layout: Layout,
    plan: Plan,
) -> Result<Report> {
    let (name, roles): (_, &[_]) = match layout {
        Layout::Replicas => ("kafka, 3 replicas", &["ingress,dispatcher,controller"; 3]),
        Layout::RolesApart => (
            "kafka, roles apart",
            &["controller", "ingress", "ingress", "dispatcher", "dispatcher"],
        ),
    };
    cluster.wait_whole().await?;
    // `--kafka` overrides the back end, and the topics go with the cluster.
    let site = Installation::new(binary, Backend::Embedded)?;
    let mut fleet = Fleet { site: &site, cluster, roles, nodes: Vec::new(), topic: String::new() };
    let mut run = Run::new(fleet.start(plan.rate).await?, plan);
    let outcome = run.inject(&mut fleet, FAULTS).await;
    Ok(run.finish(name, &site, outcome).await)
}

struct Fleet<'a> {
    site: &'a Installation,
    cluster: &'a mut Cluster,
    roles: &'a [&'a str],
    nodes: Vec<Node>,
    topic: String,
}

impl Subject for Fleet<'_> {
    type Fault = Fault;

    fn name(fault: Fault) -> &'static str {
        match fault {
            Fault::Kill => "replica: SIGKILL",
            Fault::Terminate => "replica: SIGTERM",
            Fault::Pause => "replica: SIGSTOP within its session",
            Fault::Freeze => "replica: SIGSTOP beyond its session",
            Fault::KillLeader => "kafka: SIGKILL of a partition leader",
            Fault::KillCoordinator => "kafka: SIGKILL of the group coordinator",
        }
    }

    async fn suffer(&mut self, fault: Fault, load: &Load, rng: &mut Rng) -> Result<()> {
        let victim = self.choose_victim(rng);
        match fault {
            Fault::Kill => {
                if rng.bool() {
                    load.pile_up().await?;
                }
                self.replace(victim, load, Node::kill).await
            }
            Fault::Terminate => self.replace(victim, load, Node::terminate).await,
            Fault::Pause => {
                let pause = SESSION_TIMEOUT.mul_f32(rng.f32() / 3.0);
                self.freeze(victim, sleep(pause).map(Ok)).await
            }
            // It wakes only after others have delivered from its partitions.
            Fault::Freeze => {
                let expiry = sleep(SESSION_TIMEOUT.mul_f32(1.2));
                self.freeze(victim, expiry.then(|()| load.wait_delivered())).await
            }
            Fault::KillLeader => {
                let (topic, choice) = (self.topic.clone(), rng.usize(..));
                self.kill_kafka_node(load, async |cluster| {
                    let leaders = cluster.leaders(&topic).await?;
                    Ok(leaders[choice.checked_rem(leaders.len()).context("no partitions")?])
                })
                .await
            }
            Fault::KillCoordinator => {
                let group = format!("{}.dispatcher", self.site.name);
                self.kill_kafka_node(load, async |cluster| cluster.coordinator(&group).await).await
            }
        }
    }
}

impl Fleet<'_> {
    async fn start(&mut self, rate: u32) -> Result<Load> {
        self.nodes = try_join_all((0..self.roles.len()).map(|index| self.launch(index))).await?;
        let cx = &self.nodes[0].context;
        eventually("a leader", async || cx.apply(&cx.broker()).await).await?;
        let load = Load::start(cx, rate).await?;
        let status = &cx.target.wait_ready(&cx.broker()).await?["status"];
        self.topic = status["annotations"]["default.topic"].as_str().context("no topic")?.into();
        for (index, node) in self.nodes.iter().enumerate() {
            load.set_inlet(index, node.inlet().ok());
        }
        load.wait_more_accepted(SENDERS as u64).await?;
        load.wait_delivered().await?;
        Ok(load)
    }

    async fn launch(&self, index: usize) -> Result<Node> {
        let session = format!("session.timeout.ms={}", SESSION_TIMEOUT.as_millis());
        let kafka = ["--kafka", &self.cluster.bootstrap(), "--kafka-option", &session];
        self.site
            .start(&[&kafka[..], &["--partitions", "6", "--roles", self.roles[index]]].concat())
            .await
    }

    fn choose_victim(&self, rng: &mut Rng) -> usize {
        let dispatcher = rng.f32() < DISPATCHER_SHARE;
        let mut candidates: Vec<_> = (0..self.roles.len()).collect();
        rng.shuffle(&mut candidates);
        candidates.sort_by_key(|&index| self.roles[index].contains("dispatcher") != dispatcher);
        candidates[0]
    }

    /// Senders learn of the end only afterwards, as they would behind a load balancer.
    async fn replace(
        &mut self,
        index: usize,
        load: &Load,
        end: impl AsyncFnOnce(Node) -> Result<()>,
    ) -> Result<()> {
        end(self.nodes.remove(index)).await?;
        load.set_inlet(index, None);
        load.release();
        let node = self.launch(index).await?;
        load.set_inlet(index, node.inlet().ok());
        self.nodes.insert(index, node);
        Ok(())
    }

    async fn freeze(
        &mut self,
        index: usize,
        until: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let process = &mut self.nodes[index].process;
        process.signal(Signal::STOP)?;
        until.await?;
        process.signal(Signal::CONT)
    }

    /// Kills the node that `holder` names. It returns only once events flow without it.
    async fn kill_kafka_node(
        &mut self,
        load: &Load,
        holder: impl AsyncFn(&Cluster) -> Result<usize>,
    ) -> Result<()> {
        self.cluster.wait_whole().await?;
        let victim = eventually("a node to kill", async || holder(self.cluster).await).await?;
        self.cluster.stop(victim, Signal::KILL).await?;
        eventually("another node to take over", async || {
            ensure!(holder(self.cluster).await? != victim, "node {victim} still counts");
            Ok(())
        })
        .await?;
        load.wait_more_accepted(2 * SENDERS as u64).await?;
        load.wait_delivered().await?;
        self.cluster.launch(victim)
    }
}
