//! Taking Brokers over from Knative's Kafka broker, and handing them back.

use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{
    Context, Inlet, Message, Reply, Resource, Subscriber, condition, ensure_eq, eventually,
};
use switchyard_testkit::process::{
    ConsumerGroup, Installation, Kafka, Kubernetes, Node, Output, Process,
};

scenarios!(kafka: a_takeover_and_its_rollback_lose_nothing);

const PARTITIONS: i32 = 3;
const CLASS: &str = "eventing.knative.dev/broker.class";

/// A namespace and a topic, as Knative's controller and data plane leave them.
struct Legacy<'a> {
    site: &'a Installation,
    kafka: &'a Kafka,
    cx: Context,
    kubeconfig: String,
    topic: String,
}

async fn a_takeover_and_its_rollback_lose_nothing(site: &Installation) -> Result<()> {
    let legacy = Legacy::new(site).await?;
    let cx = &legacy.cx;
    let broker = legacy.broker("default", &legacy.topic).await?;
    let misplaced = legacy.broker("misplaced", &format!("{}-elsewhere", legacy.topic)).await?;
    legacy.receive(0..4).await?;
    let (current, old, partial) =
        (Subscriber::accepting()?, Subscriber::accepting()?, Subscriber::accepting()?);
    let stuck = Subscriber::start(|it| Reply::status(if it.id == "1-3" { 503 } else { 202 }))?;
    let current_group = legacy.trigger("current", &current, true, &[1, 4, 2]).await?;
    let old_group = legacy.trigger("old", &old, false, &[3, 3, 3]).await?;
    legacy.trigger("partial", &partial, true, &[4]).await?;
    let stuck_group = legacy.trigger("stuck", &stuck, true, &[2, 2, 2]).await?;
    let partial_trigger = cx.trigger("partial", "");
    let paused =
        |value| json!({ "metadata": { "annotations": { "switchyard.dev/paused": value } } });
    cx.target.patch(&partial_trigger, &paused("perhaps")).await?;
    let retention = legacy.kafka.topic_setting(&legacy.topic, "retention.ms").await?;

    // Knative's receivers are still accepting events.
    let (node, ()) = tokio::try_join!(legacy.serve("Kafka"), legacy.receive(4..5))?;
    current.expect_exactly(&ids([1, 4, 2], 5)).await?;
    old.expect_exactly(&ids([3, 3, 3], 5)).await?;
    // A Trigger that is invalid at first has lost nothing once it is mended.
    legacy.refusal(&partial_trigger, "InvalidSpec").await?;
    cx.target.patch(&partial_trigger, &paused("false")).await?;
    partial.expect_exactly(&ids([4, 0, 0], 5)).await?;
    stuck.expect_exactly(&ids([2, 2, 2], 5)).await?;
    let adopted = cx.target.wait_condition(&broker, "TopicAdopted", "True").await?;
    ensure_eq!(adopted["status"]["annotations"]["default.topic"], legacy.topic);
    ensure_eq!(legacy.kafka.topics()?[&legacy.topic], 3);
    ensure_eq!(legacy.kafka.topic_setting(&legacy.topic, "retention.ms").await?, retention);
    let refused = legacy.refusal(&misplaced, "TopicNotFound").await?;
    let pin = &refused["status"]["annotations"]["default.topic"];
    ensure_eq!(*pin, format!("{}-elsewhere", legacy.topic));

    let newcomer = Subscriber::accepting()?;
    let added = cx.ready(&cx.trigger("added", &newcomer.url)).await?;
    legacy.receive(5..6).await?;
    newcomer.expect_exactly(&ids([5, 5, 5], 6)).await?;
    for subscriber in [&current, &old, &stuck] {
        subscriber.wait_ids(&ids([5, 5, 5], 6)).await?;
    }
    node.terminate().await?;
    legacy.receive(6..7).await?;

    legacy.rollback(&["--dry-run"]).await?.expect_success()?;
    ensure_eq!(legacy.remaining(&current_group)?, ids([1, 4, 2], 7));
    let dispatcher = legacy.group(&old_group)?;
    dispatcher.join()?;
    let contested = legacy.rollback(&[]).await?;
    ensure!(contested.stdout.contains("has members"), "{}", contested.stdout);
    contested.expect_failure(&["1 Trigger could not be handed back"])?;
    drop(dispatcher);
    legacy.rollback(&[]).await?.expect_success()?;
    let added_group = added["metadata"]["uid"].as_str().context("no UID")?;
    for (name, group, from) in [
        ("current", &*current_group, [6, 6, 6]),
        ("old", &old_group, [6, 6, 6]),
        ("added", added_group, [6, 6, 6]),
        ("stuck", &stuck_group, [6, 3, 6]),
    ] {
        let trigger = cx.target.get(&cx.trigger(name, "")).await?;
        ensure_eq!(trigger["status"]["annotations"]["group.id"], group, "the pin of {name}");
        ensure_eq!(legacy.remaining(group)?, ids(from, 7), "what is left for {name}");
    }

    // Serving on without the class must not cost Knative its topic.
    let node = legacy.serve(&site.name).await?;
    let other = cx.named_broker("other").annotate(CLASS, &site.name);
    cx.ready(&other).await?;
    cx.target.delete(&other).await?;
    node.terminate().await?;
    ensure_eq!(legacy.remaining(&current_group)?, ids([6, 6, 6], 7));

    let twin = legacy.broker("twin", &legacy.topic).await?;
    let node = legacy.serve("Kafka").await?;
    legacy.refusal(&twin, "TopicInUse").await?;
    cx.target.delete(&twin).await?;
    // The Service under the old name changes only where a sender's request arrives.
    let stdout = node.process.stdout();
    let ingress = stdout.lines().find_map(|line| line.strip_prefix("ingress listening on "));
    let url = format!("{}/{}/default", ingress.context("no ingress")?, cx.namespace);
    Inlet::new(url).send(Message::event("through-switchyard")).await?;
    current.wait_ids(&["0-6", "1-6", "2-6", "through-switchyard"]).await?;

    // Knative's finalizers hold nothing up, and the topic outlives its Broker.
    cx.target.delete(&cx.trigger("current", "")).await?;
    cx.clean_up().await?;
    cx.target.wait_gone(&broker).await?;
    ensure!(legacy.kafka.topics()?.contains_key(&legacy.topic), "the adopted topic was deleted");
    Ok(())
}

/// The ids, `PARTITION-OFFSET`, from these offsets to `end`, sorted.
fn ids(from: [i64; PARTITIONS as usize], end: i64) -> Vec<String> {
    let of = |(partition, from)| (from..end).map(move |offset| format!("{partition}-{offset}"));
    from.into_iter().enumerate().flat_map(of).collect()
}

impl<'a> Legacy<'a> {
    async fn new(site: &'a Installation) -> Result<Self> {
        let kafka = site.kafka().context("this scenario needs Kafka")?;
        let cluster = Kubernetes::shared()?;
        let cx = Context::fresh(cluster.target().await?);
        // The installation's prefix has it removed after a failure.
        let topic = format!("{}-knative-broker-{}-default", site.name, cx.namespace);
        kafka.create_topic(&topic, PARTITIONS).await?;
        let kubeconfig = cluster.kubeconfig().display().to_string();
        let legacy = Self { site, kafka, cx, kubeconfig, topic };
        let secret = legacy.cx.object("v1", "Secret", "kafka");
        legacy.cx.apply(&secret.field("stringData", json!({ "protocol": "PLAINTEXT" }))).await?;
        let mut data = legacy.settings();
        data["default.topic.config.retention.ms"] = json!("60000");
        legacy.cx.apply(&legacy.config().field("data", data)).await?;
        Ok(legacy)
    }

    fn config(&self) -> Resource {
        self.cx.object("v1", "ConfigMap", "kafka-broker-config")
    }

    /// As if changed after the topic was made.
    fn settings(&self) -> Value {
        json!({
            "bootstrap.servers": self.kafka.bootstrap,
            "auth.secret.ref.name": "kafka",
            "default.topic.partitions": "10",
            "default.topic.replication.factor": "1",
        })
    }

    async fn broker(&self, name: &str, topic: &str) -> Result<Resource> {
        let mut annotations = self.settings();
        annotations["default.topic"] = json!(topic);
        let host = "kafka-broker-ingress.knative-eventing.svc.cluster.local";
        let url = format!("http://{host}/{}/{name}", self.cx.namespace);
        let address = json!({ "name": "http", "url": url });
        let status = json!({
            "observedGeneration": 1,
            "annotations": annotations,
            "address": address,
            "addresses": [address],
            "conditions": all_true(&[
                "Addressable", "ConfigMapUpdated", "ConfigParsed", "DataPlaneAvailable",
                "EventPoliciesReady", "ProbeSucceeded", "Ready", "TopicReady",
            ]),
        });
        let broker = self.cx.named_broker(name).annotate(CLASS, "Kafka");
        let mut broker = broker.spec("config", self.config().reference()).field("status", status);
        broker.0["metadata"]["finalizers"] = json!(["brokers.eventing.knative.dev"]);
        self.cx.apply(&broker).await?;
        Ok(broker)
    }

    /// Returns the Trigger's group. Old releases named it by the UID and did not pin it.
    async fn trigger(
        &self,
        name: &str,
        subscriber: &Subscriber,
        pinned: bool,
        offsets: &[i64],
    ) -> Result<String> {
        let mut status = json!({
            "observedGeneration": 1,
            "subscriberUri": subscriber.url,
            "conditions": all_true(&[
                "BrokerReady", "DeadLetterSinkResolved", "DependencyReady", "OIDCIdentityCreated",
                "Ready", "SubscriberResolved", "SubscriptionReady",
            ]),
        });
        let group = pinned.then(|| format!("knative-trigger-{}-{name}", self.cx.namespace));
        if let Some(group) = &group {
            status["annotations"] = json!({ "group.id": group });
        }
        let trigger = self.cx.trigger(name, &subscriber.url).field("status", status);
        let mut trigger = trigger.delivery(json!({ "retry": 3, "backoffDelay": "PT1H" }));
        trigger.0["metadata"]["finalizers"] = json!(["kafka.triggers.eventing.knative.dev"]);
        let stored = self.cx.apply(&trigger).await?;
        let uid = stored["metadata"]["uid"].as_str().context("no UID")?;
        let group = group.unwrap_or_else(|| uid.to_owned());
        self.group(&group)?.commit(offsets)?;
        Ok(group)
    }

    /// Fills these offsets of every partition, as Knative's receiver would.
    async fn receive(&self, offsets: std::ops::Range<i64>) -> Result<()> {
        let at = |offset| (0..PARTITIONS).map(move |it| (it, format!("{it}-{offset}")));
        self.kafka.produce_events(&self.topic, &offsets.flat_map(at).collect::<Vec<_>>()).await
    }

    fn group(&self, name: &str) -> Result<ConsumerGroup> {
        ConsumerGroup::new(self.kafka, name, &self.topic)
    }

    /// What Knative's dispatcher would read.
    fn remaining(&self, group: &str) -> Result<Vec<String>> {
        self.group(group)?.remaining_ids(PARTITIONS)
    }

    async fn serve(&self, class: &str) -> Result<Node> {
        let store = ["--kubernetes", "--kubeconfig", &self.kubeconfig];
        let scope = ["--broker-class", class, "--system-namespace", &self.cx.namespace];
        Node::attach(self.spawn(self.site.serve_command(&[&store[..], &scope].concat()))?).await
    }

    async fn rollback(&self, flags: &[&str]) -> Result<Output> {
        let cluster = ["rollback", "--kubeconfig", &self.kubeconfig, "-n", &self.cx.namespace];
        let storage = ["--kafka", &self.kafka.bootstrap, "--installation", &self.site.name];
        self.spawn(self.site.command(&[&cluster[..], &storage, flags].concat()))?.finish().await
    }

    /// The process has to find its sealing key in the cluster.
    fn spawn(&self, mut command: Command) -> Result<Process> {
        command.env_remove("SWITCHYARD_SEALING_KEY");
        self.site.spawn(command)
    }

    async fn refusal(&self, object: &Resource, reason: &str) -> Result<Value> {
        eventually(&format!("{} to show {reason}", object.name()), async || {
            let refused = self.cx.target.get(object).await?;
            ensure_eq!(condition(&refused, "Ready")["reason"], reason);
            Ok(refused)
        })
        .await
    }
}

fn all_true(kinds: &[&str]) -> Vec<Value> {
    let since = "2025-01-01T00:00:00Z";
    let holds = |kind| json!({ "type": kind, "status": "True", "lastTransitionTime": since });
    kinds.iter().map(holds).collect()
}
