//! Kafka losing the newest records of its logs, as it does in a power cut.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rdkafka::Offset;

use super::load::Load;
use super::run::{Run, Subject};
use super::tally::{Bitmap, SENDERS};
use super::{Cluster, Plan, Report};
use crate::process::{Backend, ConsumerGroup, Installation, Kafka, Node};

const PARTITIONS: u32 = 2;
/// How many events are accepted between the marks and the cut.
const LOST_EVENTS: u64 = 2 * SENDERS as u64;

#[derive(Clone, Copy)]
enum Fault {
    /// The dispatcher has delivered what is lost, and runs on.
    Running,
    /// It is stopped with a backlog until the log has grown past its checkpoint.
    Stopped,
    /// It has a backlog, and its checkpoints are cut too.
    WithCheckpoints,
}

/// Cuts the Broker's partitions on a one-node cluster under load. Every accepted event must arrive,
/// except those that a consumer no longer finds in the topic after the cut.
pub async fn kafka_cuts(binary: &Path, plan: Plan) -> Result<Report> {
    let cluster = Cluster::start(1).await?;
    // `--kafka` overrides the back end, and the topics go with the cluster.
    let site = Installation::new(binary, Backend::Embedded)?;
    let front = start(&site, &cluster, "ingress,controller").await?;
    let dispatcher = Some(start(&site, &cluster, "dispatcher").await?);
    let load = Load::start(&front.context, plan.rate).await?;
    load.set_inlet(0, Some(front.inlet()?));
    let broker = front.target().get(&front.context.broker()).await?;
    let topic = broker["status"]["annotations"]["default.topic"].as_str().context("no topic")?;

    let (mut cuts, mut run) =
        (Cuts { site: &site, cluster, topic, dispatcher }, Run::new(load, plan));
    let faults = [Fault::Stopped, Fault::WithCheckpoints, Fault::Running];
    let outcome = run.inject(&mut cuts, &faults).await;
    Ok(run.finish("kafka, log cuts", &site, outcome).await)
}

async fn start(site: &Installation, cluster: &Cluster, roles: &str) -> Result<Node> {
    let (kafka, partitions) = (cluster.bootstrap(), PARTITIONS.to_string());
    site.start(&["--kafka", &kafka, "--partitions", &partitions, "--roles", roles]).await
}

struct Cuts<'a> {
    site: &'a Installation,
    cluster: Cluster,
    topic: &'a str,
    dispatcher: Option<Node>,
}

impl Subject for Cuts<'_> {
    type Fault = Fault;

    fn name(fault: Fault) -> &'static str {
        match fault {
            Fault::Running => "kafka: log cut under a dispatcher",
            Fault::Stopped => "kafka: log cut while the dispatcher is stopped",
            Fault::WithCheckpoints => "kafka: log and checkpoints cut",
        }
    }

    async fn suffer(&mut self, fault: Fault, load: &Load, _: &mut Rng) -> Result<()> {
        if !matches!(fault, Fault::Running) {
            load.wait_delivered().await?;
            load.pile_up().await?;
        }
        let marks = (0..PARTITIONS).map(|partition| self.cluster.mark(self.topic, partition));
        let mut marks = marks.collect::<Result<Vec<_>>>()?;
        if matches!(fault, Fault::WithCheckpoints) {
            marks.push(self.cluster.mark(&format!("{}.checkpoints", self.site.name), 0)?);
        }
        load.wait_more_accepted(LOST_EVENTS).await?;
        if matches!(fault, Fault::Stopped) {
            self.dispatcher.take().context("no dispatcher")?.kill().await?;
        }
        self.cluster.cut(&marks).await?;

        let accepted = load.tally.lock().owed.clone();
        let (bootstrap, topic) = (self.cluster.bootstrap(), self.topic.to_owned());
        let held = switchyard_runtime::off_thread(move || events_in(bootstrap, &topic)).await?;
        let lost = load.tally.lock().excuse(&accepted, &held);
        ensure!(lost > 0, "the cut took no accepted event");
        if self.dispatcher.is_none() {
            load.wait_more_accepted(2 * lost).await?;
            self.dispatcher = Some(start(self.site, &self.cluster, "dispatcher").await?);
        }
        Ok(())
    }
}

/// The numbers of the events that the topic holds.
fn events_in(bootstrap: String, topic: &str) -> Result<Bitmap> {
    let group = ConsumerGroup::new(&Kafka::at(bootstrap)?, "faults", topic)?;
    let mut held = Bitmap::default();
    for id in group.ids_from(Offset::Beginning, PARTITIONS as i32)? {
        held.insert(id.parse()?);
    }
    Ok(held)
}
