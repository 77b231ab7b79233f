//! The replicas of one installation: three on Kafka, and the only one on the embedded log.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use switchyard_conformance::{Context, Inlet, Resource, Subscriber, eventually, numbered};
use switchyard_testkit::process::{Installation, Node};

const FLAGS: &[&str] = &["--partitions", "6"];
const WITNESS: &str = "witness";
pub(crate) const DELIVERIES: &str = "switchyard_deliveries_total";

/// Its Broker `default` has six partitions.
pub(crate) struct Fleet<'a> {
    site: &'a Installation,
    pub(crate) nodes: Vec<Node>,
    witness: Subscriber,
}

impl<'a> Fleet<'a> {
    /// Returns once every replica delivers.
    pub(crate) async fn start(site: &'a Installation) -> Result<Self> {
        let mut fleet = Self { site, nodes: Vec::new(), witness: Subscriber::accepting()? };
        fleet.start_all().await?;
        let witness = fleet.cx().trigger(WITNESS, &fleet.witness.url);
        fleet.cx().open_with(&witness.filter(json!({ "type": WITNESS }))).await?;
        fleet.wait_sharing().await?;
        Ok(fleet)
    }

    pub(crate) fn cx(&self) -> &Context {
        &self.nodes[0].context
    }

    pub(crate) fn inlet(&self) -> Result<Inlet> {
        self.nodes[0].inlet()
    }

    pub(crate) fn inlets(&self) -> Result<Vec<Inlet>> {
        self.nodes.iter().map(Node::inlet).collect()
    }

    /// A Trigger for every event but those that the fleet itself sends.
    pub(crate) fn trigger(&self, name: &str, subscriber: &Subscriber) -> Resource {
        let others = json!([{ "not": { "exact": { "type": WITNESS } } }]);
        self.cx().trigger(name, &subscriber.url).filters(others)
    }

    /// Adds a replica, and waits until it has taken over some partitions.
    pub(crate) async fn add(&mut self) -> Result<()> {
        self.nodes.push(self.site.start(FLAGS).await?);
        self.wait_sharing().await
    }

    pub(crate) async fn start_all(&mut self) -> Result<()> {
        let replicas = if self.site.kafka().is_some() { 3 } else { 1 };
        self.nodes = try_join_all((0..replicas).map(|_| self.site.start(FLAGS))).await?;
        Ok(())
    }

    pub(crate) async fn terminate_all(&mut self) -> Result<()> {
        try_join_all(self.nodes.drain(..).map(Node::terminate)).await.map(drop)
    }

    pub(crate) async fn kill_all(&mut self) -> Result<()> {
        try_join_all(self.nodes.drain(..).map(Node::kill)).await.map(drop)
    }

    /// The sum of a counter over the replicas that run now.
    pub(crate) async fn counter(&self, name: &str, labels: &[(&str, &str)]) -> Result<u64> {
        let counts = self.nodes.iter().map(|node| node.context.counter(name, labels));
        Ok(try_join_all(counts).await?.iter().sum())
    }

    /// Sends events of its own until each replica has delivered one.
    pub(crate) async fn wait_sharing(&self) -> Result<()> {
        let (inlet, ids) = (self.inlet()?, numbered(WITNESS, 12));
        eventually("every replica to deliver", async || {
            inlet.send_burst(&ids, &json!({ "type": WITNESS })).await?;
            for (number, node) in self.nodes.iter().enumerate() {
                let delivered = node.context.counter(DELIVERIES, &[("trigger", WITNESS)]).await?;
                ensure!(delivered > 0, "replica {number} has delivered nothing");
            }
            Ok(())
        })
        .await
    }
}
