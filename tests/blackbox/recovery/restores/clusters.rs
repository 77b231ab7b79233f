//! Objects that leave a cluster unseen, and come back with new UIDs.

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{
    Context, Inlet, Message, Reply, Resource, Subscriber, ensure_eq, eventually,
};
use switchyard_testkit::process::{Crds, Installation, Kcat, Kubernetes, Node};

use super::{wait_closed, wait_missing};
use crate::support::topic_of;

scenarios!(kafka:
    a_restored_broker_takes_up_its_log_and_a_deleted_one_does_not,
    a_trigger_that_stays_missing_loses_its_cursor_in_time,
    a_new_cluster_takes_over_once_it_is_rebound,
    sinks_and_sources_are_restored_with_their_topic_and_group,
    removing_the_crds_deletes_no_topic,
);

const CRDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/crds");

/// An installation's name is also its class, and the namespace of its objects and its Lease.
struct Site<'a> {
    site: &'a Installation,
    cluster: Kubernetes,
    cx: Context,
}

impl<'a> Site<'a> {
    async fn shared(site: &'a Installation) -> Result<Self> {
        Self::on(site, Kubernetes::shared()?).await
    }

    async fn private(site: &'a Installation) -> Result<Self> {
        Self::on(site, Kubernetes::start_without_controllers(Crds::Own).await?).await
    }

    async fn on(site: &'a Installation, cluster: Kubernetes) -> Result<Self> {
        cluster.kubectl(&["create", "namespace", &site.name]).await?;
        let target = cluster.target().await?.with_class(&site.name);
        Ok(Self { site, cluster, cx: Context::new(target, &site.name) })
    }

    async fn start(&self, flags: &[&str]) -> Result<Node> {
        let (name, kubeconfig) = (&self.site.name, self.cluster.kubeconfig().to_string_lossy());
        let mode = ["--kubernetes", "--kubeconfig", &kubeconfig];
        let own = ["--broker-class", name, "--system-namespace", name];
        self.site.start(&[&mode[..], &own, flags].concat()).await
    }

    fn inlet(&self, node: &Node) -> Result<Inlet> {
        Ok(Inlet::new(format!("{}/{}/default", node.inlet()?.origin(), self.cx.namespace)))
    }

    /// Removes an object with no controller to see it, and returns what a backup would hold.
    async fn take_away(&self, resource: &Resource) -> Result<Resource> {
        let mut saved = self.cx.target.get(resource).await?;
        self.cx.target.patch(resource, &json!({"metadata": {"finalizers": null}})).await?;
        self.cx.target.delete(resource).await?;
        for field in ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"]
        {
            saved["metadata"][field] = Value::Null;
        }
        Ok(Resource(saved))
    }

    /// Leaves the Trigger `main` with one event delivered, one dead letter and one event waiting.
    async fn fill(&self, node: &Node) -> Result<(Subscriber, Resource)> {
        let refuses_dead = |id: &str| Reply::status(if id == "dead" { 400 } else { 202 });
        let subscriber = Subscriber::start(move |request| refuses_dead(&request.id))?;
        let (cx, inlet) = (&self.cx, self.inlet(node)?);
        let main = cx.trigger("main", &subscriber.url);
        cx.open_with(&main).await?;
        inlet.send_all(["delivered", "dead"].map(Message::event)).await?;
        subscriber.wait_for("delivered").await?;
        self.admin(node).dead_letters("main", 1).await?;
        let paused = main.clone().option("paused", "true");
        cx.apply(&paused).await?;
        cx.target.wait_delivery(&paused, json!({"state": "Paused", "backlog": 0})).await?;
        inlet.send(Message::event("waiting")).await?;
        Ok((subscriber, main.option("paused", "false")))
    }

    fn admin(&self, node: &Node) -> Context {
        Context::new(node.target().clone(), &self.cx.namespace)
    }

    fn has_topic(&self, topic: &str) -> Result<bool> {
        Ok(self.site.kafka().context("no Kafka")?.topics()?.contains_key(topic))
    }

    async fn wait_removed(&self, topic: &str) -> Result<()> {
        eventually(&format!("{topic} to go"), async || {
            ensure!(!self.has_topic(topic)?);
            Ok(())
        })
        .await
    }

    async fn leave(self, node: Node) -> Result<()> {
        self.cx.clean_up().await?;
        node.terminate().await?;
        self.cluster.kubectl(&["delete", "namespace", "--wait=false", &self.site.name]).await?;
        Ok(())
    }
}

async fn a_restored_broker_takes_up_its_log_and_a_deleted_one_does_not(
    site: &Installation,
) -> Result<()> {
    let site = Site::shared(site).await?;
    let (cx, node) = (&site.cx, site.start(&[]).await?);
    let (subscriber, main) = site.fill(&node).await?;
    let others = Subscriber::accepting()?;
    let late = cx.trigger("late", &others.url);
    cx.ready(&late).await?;
    let topic = topic_of(cx, &cx.broker()).await?;
    node.terminate().await?;
    let saved_broker = site.take_away(&cx.broker()).await?;
    let saved_late = site.take_away(&late).await?;
    site.take_away(&main).await?;

    // One Trigger is back before the controller, and the other only after its Broker.
    cx.apply(&main).await?;
    let node = site.start(&[]).await?;
    let inlet = site.inlet(&node)?;
    wait_closed(&inlet).await?;
    cx.apply(&cx.broker().option("host-name", "true")).await?;
    ensure_eq!(topic_of(cx, &cx.broker()).await?, topic);
    inlet.send(Message::event("between")).await?;
    wait_missing(&node, &[("name", "late")], 1).await?;
    cx.ready(&saved_late).await?;
    subscriber.expect_exactly(&["delivered", "dead", "waiting", "between"]).await?;
    others.expect_exactly(&["between"]).await?;
    site.admin(&node).dead_letters("main", 1).await?;
    cx.target.wait_delivery(&main, json!({"state": "Flowing", "backlog": 0})).await?;
    wait_missing(&node, &[], 0).await?;

    // The next leader matches them again.
    node.terminate().await?;
    let node = site.start(&[]).await?;
    let inlet = site.inlet(&node)?;
    cx.apply(&late.clone().option("paused", "true")).await?;
    cx.target.wait_delivery(&late, json!({"state": "Paused"})).await?;
    inlet.send(Message::event("forsaken")).await?;
    cx.target.wait_delivery(&late, json!({"backlog": 1})).await?;
    cx.target.delete(&late).await?;
    cx.ready(&late).await?;
    cx.expect_only(&inlet, &others, &["between"]).await?;

    cx.target.delete(&cx.broker()).await?;
    site.wait_removed(&topic).await?;
    cx.apply(&saved_broker).await?;
    eventually("a new log", async || {
        ensure!(topic_of(cx, &cx.broker()).await? != topic);
        Ok(())
    })
    .await?;
    site.leave(node).await
}

async fn a_trigger_that_stays_missing_loses_its_cursor_in_time(site: &Installation) -> Result<()> {
    let site = Site::shared(site).await?;
    let (cx, node) = (&site.cx, site.start(&[]).await?);
    let (subscriber, main) = site.fill(&node).await?;
    node.terminate().await?;
    site.take_away(&main).await?;
    site.take_away(&cx.broker()).await?;

    let mut node = site.start(&["--keep-missing", "PT1S"]).await?;
    wait_missing(&node, &[("expires", "never")], 2).await?;
    cx.ready(&cx.broker()).await?;
    node.process.wait_line("removing what the missing triggers").await?;
    cx.ready(&main).await?;
    cx.expect_only(&site.inlet(&node)?, &subscriber, &["delivered", "dead"]).await?;
    site.leave(node).await
}

async fn a_new_cluster_takes_over_once_it_is_rebound(site: &Installation) -> Result<()> {
    let (old, new) = tokio::try_join!(Site::shared(site), Site::private(site))?;
    let node = old.start(&[]).await?;
    let (subscriber, main) = old.fill(&node).await?;
    node.terminate().await?;

    let mut refused = new.start(&["--roles", "controller"]).await?;
    let advice = refused.process.wait_line("another Kubernetes cluster").await?;
    let (_, named) = advice.split_once("--rebind-from ").context("the refusal names no way on")?;
    let uid = named.split(')').next().unwrap_or_default();
    refused.terminate().await?;

    let node = new.start(&["--rebind-from", uid]).await?;
    wait_missing(&node, &[], 2).await?;
    new.cx.open_with(&main).await?;
    let all = ["delivered", "dead", "waiting"];
    new.cx.expect_only(&new.inlet(&node)?, &subscriber, &all).await?;

    let mut former = old.start(&["--roles", "controller"]).await?;
    former.process.wait_line("another Kubernetes cluster").await?;
    old.take_away(&old.cx.broker()).await?;
    old.leave(former).await
}

/// A source that feeds a sink, which has made its topic and holds one record.
struct Flow<'a> {
    kcat: Kcat<'a>,
    input: String,
    output: String,
    sink: Resource,
    source: Resource,
}

impl<'a> Flow<'a> {
    async fn start(site: &Site<'a>) -> Result<Self> {
        let (cx, kcat) = (&site.cx, Kcat::new(site.site)?);
        let (input, output) = (kcat.create("in", 1).await?, kcat.topic("out"));
        let servers = json!([kcat.kafka.bootstrap]);
        let spec = json!({
            "topic": output, "bootstrapServers": servers, "numPartitions": 1, "replicationFactor": 1,
        });
        let sink = cx.object("eventing.knative.dev/v1alpha1", "KafkaSink", "out");
        let sink = sink.field("spec", spec);
        let spec = json!({"topics": [input], "bootstrapServers": servers, "sink": {"ref": sink.reference()}});
        let source = cx.object("sources.knative.dev/v1beta1", "KafkaSource", "in");
        let source = source.field("spec", spec);
        cx.ready(&sink).await?;
        cx.ready(&source).await?;
        kcat.produce(&input, &[], &["first"]).await?;
        kcat.wait_records(&output, 1).await?;
        Ok(Self { kcat, input, output, sink, source })
    }

    /// Makes both again. A record that came meanwhile must follow the first, and so must the next.
    async fn restore(&self, cx: &Context) -> Result<()> {
        self.kcat.produce(&self.input, &[], &["between"]).await?;
        for resource in [&self.source, &self.sink] {
            eventually("its kind to be served", async || cx.apply(resource).await).await?;
        }
        cx.target.wait_ready(&self.sink).await?;
        cx.target.wait_ready(&self.source).await?;
        self.kcat.produce(&self.input, &[], &["last"]).await?;
        let ids = eventually("the last record", async || {
            let records = self.kcat.records(&self.output).await?;
            let ids: Vec<_> = records.iter().map(|it| it.id().to_owned()).collect();
            ensure!(ids.last().is_some_and(|id| id.contains("offset:2")), "there are {ids:?}");
            Ok(ids)
        })
        .await?;
        ensure_eq!(ids.len(), 3, "{ids:?}");
        Ok(())
    }
}

async fn sinks_and_sources_are_restored_with_their_topic_and_group(
    site: &Installation,
) -> Result<()> {
    let site = Site::private(site).await?;
    let (cx, node) = (&site.cx, site.start(&[]).await?);
    let flow = Flow::start(&site).await?;
    node.terminate().await?;
    site.take_away(&flow.source).await?;
    site.take_away(&flow.sink).await?;

    // This leader removes their routes, so the next has only their claims to go by.
    let node = site.start(&[]).await?;
    let url = format!("{}/{}/kafkasinks/out", node.inlet()?.origin(), cx.namespace);
    wait_closed(&Inlet::new(url)).await?;
    node.terminate().await?;
    let node = site.start(&[]).await?;
    flow.restore(cx).await?;

    cx.target.delete(&flow.sink).await?;
    site.wait_removed(&flow.output).await?;
    cx.target.delete(&flow.source).await?;
    flow.kcat.produce(&flow.input, &[], &["unread"]).await?;
    cx.ready(&flow.sink).await?;
    cx.ready(&flow.source).await?;
    flow.kcat.produce(&flow.input, &[], &["new"]).await?;
    let first = flow.kcat.wait_records(&flow.output, 1).await?.remove(0);
    ensure!(first.id().contains("offset:4"), "the first is {}", first.id());
    node.terminate().await
}

async fn removing_the_crds_deletes_no_topic(site: &Installation) -> Result<()> {
    let site = Site::private(site).await?;
    let (cx, node) = (&site.cx, site.start(&[]).await?);
    let ((subscriber, main), flow) = tokio::try_join!(site.fill(&node), Flow::start(&site))?;
    let topic = topic_of(cx, &cx.broker()).await?;

    site.cluster.kubectl(&["delete", "-f", CRDS]).await?;
    ensure_eq!((site.has_topic(&topic)?, site.has_topic(&flow.output)?), (true, true));
    wait_missing(&node, &[], 4).await?;
    site.cluster.kubectl(&["create", "-f", CRDS]).await?;
    for resource in [&cx.broker(), &main] {
        eventually("its kind to be served", async || cx.apply(resource).await).await?;
    }
    flow.restore(cx).await?;
    subscriber.expect_exactly(&["delivered", "dead", "waiting"]).await?;
    node.terminate().await
}
