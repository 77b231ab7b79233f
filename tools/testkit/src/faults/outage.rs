//! The whole of Kafka going away: in a restart, and in silence.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::load::Load;
use super::run::{Run, Subject};
use super::{Cluster, Plan, Report};
use crate::process::{Backend, Installation, Node};
use switchyard_conformance::{condition, ensure_eq};

const PLAN: Plan = Plan { events: 1000, faults: 2, rate: 300, seed: 0 };
/// Thousands of sends fail, so a line for each would be far more.
const MAX_LOG_LINES: usize = 120;

#[derive(Clone, Copy)]
enum Fault {
    Restart,
    Silence(Duration),
}

/// Restarts a one-node cluster under load, and freezes it for at least `silence`, which leaves its
/// connections open and unanswered. Every send must get 202 or 503, the Trigger must show the
/// stall, and the one server must recover by itself and log little.
pub async fn kafka_outage(binary: &Path, silence: Duration, seed: u64) -> Result<Report> {
    let cluster = Cluster::start(1).await?;
    // `--kafka` overrides the back end, and the topics go with the cluster.
    let site = Installation::new(binary, Backend::Embedded)?;
    let node = site.start(&["--kafka", &cluster.bootstrap()]).await?;
    let load = Load::start(&node.context, PLAN.rate).await?;
    load.set_inlet(0, Some(node.inlet()?));

    let (mut outage, mut run) = (Outage { cluster, node }, Run::new(load, Plan { seed, ..PLAN }));
    let outcome = async {
        run.inject(&mut outage, &[Fault::Restart, Fault::Silence(silence)]).await?;
        run.load.drain().await?;
        ensure_eq!(run.load.tally.lock().counts.unanswered, 0, "sends without an answer");
        let lines = outage.node.process.stderr().lines().count();
        ensure!(lines <= MAX_LOG_LINES, "the log has {lines} lines");
        Ok(())
    };
    let outcome = outcome.await;
    Ok(run.finish("kafka, outages", &site, outcome).await)
}

struct Outage {
    cluster: Cluster,
    node: Node,
}

impl Subject for Outage {
    type Fault = Fault;

    fn name(fault: Fault) -> &'static str {
        match fault {
            Fault::Restart => "kafka: restart of the only node",
            Fault::Silence(_) => "kafka: silence of the only node",
        }
    }

    async fn suffer(&mut self, fault: Fault, load: &Load, _: &mut Rng) -> Result<()> {
        let wait_state = async |state: &str, delivering: &str| {
            let is_reached = |trigger: &Value| {
                trigger["status"]["delivery"]["state"] == state
                    && condition(trigger, "Delivering")["status"] == delivering
            };
            self.node.target().wait_until(&load.trigger, &format!("be {state}"), is_reached).await
        };
        match fault {
            Fault::Restart => {
                self.cluster.stop(0, Signal::TERM).await?;
                self.cluster.launch(0)?;
                self.cluster.wait_whole().await?;
            }
            Fault::Silence(duration) => {
                let end = Instant::now() + duration;
                self.cluster.signal(0, Signal::STOP)?;
                load.wait_more_refused(1).await?;
                wait_state("Stalled", "False").await?;
                sleep_until(end).await;
                self.cluster.signal(0, Signal::CONT)?;
            }
        }
        wait_state("Flowing", "True").await.map(drop)
    }
}
