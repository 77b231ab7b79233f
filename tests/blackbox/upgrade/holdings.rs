//! One of each thing that an installation holds, and what must become of it.

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use switchyard_conformance::{
    Context, Inlet, Message, Resource, Subscriber, ensure_eq, eventually, numbered,
};
use switchyard_testkit::process::{Installation, Kcat, Node};

use crate::security::subscribers::signatures_by;
use crate::support::commands::client;
use crate::topics::{Login, creating_sink, source};

const SIGNING_KEY: &str = "a key that the last release held";
/// The type of the events that are held, so that other traffic can flow beside them.
const HELD: &str = "held";
const EVENTS: usize = 12;

/// Triggers on the Broker `default`, each of which is owed something.
pub(super) struct Holdings {
    ids: Vec<String>,
    /// Paused with a backlog under two versions of its filter. It signs with a Secret.
    backlog: Subscriber,
    /// Has refused each event once. The retries are an hour away.
    retried: Subscriber,
    /// Its events are dead letters, but for one that is redriven and waits in the log.
    refused: Subscriber,
    /// Has taken each event, and refused each once in a replay that is therefore unfinished.
    replayed: Subscriber,
}

impl Holdings {
    pub(super) async fn store(site: &Installation, node: &Node, cx: &Context) -> Result<Self> {
        let this = Self {
            ids: numbered("held", EVENTS),
            backlog: Subscriber::accepting()?,
            retried: Subscriber::answering(&[503, 202])?,
            refused: Subscriber::answering(&[400, 202])?,
            replayed: Subscriber::answering(&[202, 503, 202])?,
        };
        let keys = json!({ "key": signing_secret() });
        cx.apply(&cx.object("v1", "Secret", "keys").field("stringData", keys)).await?;
        let inlet = cx.open(&cx.broker()).await?;
        let backlog = trigger(cx, "backlog", &this.backlog).option("signing-secret", "keys");
        let backlog = backlog.option("paused", "true");
        cx.ready(&backlog).await?;
        cx.ready(&trigger(cx, "retried", &this.retried)).await?;
        cx.ready(&trigger(cx, "refused", &this.refused)).await?;
        cx.ready(&trigger(cx, "replayed", &this.replayed)).await?;

        let (first, second) = this.ids.split_at(EVENTS / 2);
        inlet.send_burst(first, &json!({ "type": HELD, "half": "first" })).await?;
        cx.ready(&backlog.filter(json!({ "type": HELD, "half": "second" }))).await?;
        inlet.send_burst(second, &json!({ "type": HELD, "half": "second" })).await?;
        this.retried.expect_exactly(&this.ids).await?;
        this.replayed.expect_exactly(&this.ids).await?;
        wait_letters(site, node, cx, EVENTS).await?;

        let namespace = &cx.namespace;
        run(site, node, &format!("replay {namespace}/replayed --since 1h --no-wait")).await?;
        this.replayed.wait_count(2 * EVENTS).await?;
        let refused = trigger(cx, "refused", &this.refused);
        set_paused(cx, &refused, true).await?;
        cx.target.wait_delivery(&refused, json!({ "state": "Paused" })).await?;
        let redrive = format!("dead-letters redrive {namespace}/refused --id {}", this.ids[0]);
        ensure_eq!(run(site, node, &redrive).await?["done"], 1);
        Ok(this)
    }

    /// What no topic may show once it is sealed.
    pub(super) fn secrets() -> [String; 2] {
        [BASE64_STANDARD.encode(SIGNING_KEY), BASE64_STANDARD.encode(signing_secret())]
    }

    pub(super) async fn expect_waiting(&self, cx: &Context) -> Result<()> {
        for (name, backlog) in [("backlog", EVENTS), ("retried", EVENTS), ("refused", 1)] {
            cx.target.wait_delivery(&cx.trigger(name, ""), json!({ "backlog": backlog })).await?;
        }
        let subscribers = [&self.backlog, &self.retried, &self.refused, &self.replayed];
        ensure_eq!(subscribers.map(Subscriber::count), [0, EVENTS, EVENTS, 2 * EVENTS]);
        Ok(())
    }

    /// Lets everything go, and expects each thing that was owed exactly once.
    pub(super) async fn expect_delivered(
        &self,
        site: &Installation,
        node: &Node,
        cx: &Context,
    ) -> Result<()> {
        self.expect_waiting(cx).await?;
        let times = |count| vec![&self.ids[..]; count].concat();

        set_paused(cx, &cx.trigger("backlog", ""), false).await?;
        self.backlog.expect_exactly(&self.ids).await?;
        for request in self.backlog.requests() {
            let signature = signatures_by(site, &[SIGNING_KEY], &request)?;
            ensure_eq!(request.header("webhook-signature"), Some(&*signature));
        }

        // A new URL makes the waiting retries due.
        for (name, subscriber, count) in
            [("retried", &self.retried, 2), ("replayed", &self.replayed, 3)]
        {
            let moved =
                json!({ "spec": { "subscriber": { "uri": subscriber.url.clone() + "new" } } });
            cx.target.patch(&cx.trigger(name, ""), &moved).await?;
            subscriber.expect_exactly(&times(count)).await?;
        }
        let moves =
            format!("/apis/switchyard.dev/v1/namespaces/{}/triggers/replayed/moves", cx.namespace);
        eventually("the replay to end", async || {
            ensure_eq!(node.target().fetch(&moves).await?.json()["state"], "Done");
            Ok(())
        })
        .await?;

        set_paused(cx, &cx.trigger("refused", ""), false).await?;
        self.refused.expect_exactly(&[&self.ids, &self.ids[..1]].concat()).await?;
        wait_letters(site, node, cx, EVENTS - 1).await?;
        let redrive = format!("dead-letters redrive {}/refused", cx.namespace);
        ensure_eq!(run(site, node, &redrive).await?["done"], EVENTS - 1);
        self.refused.expect_exactly(&times(2)).await?;
        // No redriven copy has gone to another Trigger.
        ensure_eq!([self.backlog.count(), self.retried.count()], [EVENTS, 2 * EVENTS]);
        Ok(())
    }
}

/// A KafkaSink and a KafkaSource on one topic, both with a Kafka login.
pub(super) struct Connectors<'a> {
    _kcat: Kcat<'a>,
    pub(super) password: String,
    sink: Resource,
    subscriber: Subscriber,
}

impl<'a> Connectors<'a> {
    pub(super) async fn store(site: &'a Installation, cx: &Context) -> Result<Self> {
        let (kcat, subscriber) = (Kcat::new(site)?, Subscriber::accepting()?);
        let login = Login::password("SASL", "SCRAM-SHA-256");
        let secret = login.secret(cx);
        cx.apply(&secret).await?;
        let sink = login.of_sink(creating_sink(cx, &kcat, "relay", 1));
        let destination = json!({ "uri": subscriber.url });
        let source = login.of_source(source(cx, &kcat, "relay", &kcat.topic("relay"), destination));
        let inlet = cx.open(&sink).await?;
        cx.ready(&source).await?;
        inlet.send(Message::event("before")).await?;
        subscriber.wait_for("before").await?;
        let password = secret.0["stringData"]["password"].as_str().context("no password")?;
        Ok(Self { _kcat: kcat, password: password.trim().into(), sink, subscriber })
    }

    pub(super) async fn expect_delivered(&self, cx: &Context) -> Result<()> {
        let sink = cx.target.wait_ready(&self.sink).await?;
        let url = sink["status"]["address"]["url"].as_str().context("the sink has no address")?;
        Inlet::new(url).send(Message::event("after")).await?;
        self.subscriber.expect_exactly(&["before", "after"]).await
    }
}

fn signing_secret() -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(SIGNING_KEY))
}

fn trigger(cx: &Context, name: &str, subscriber: &Subscriber) -> Resource {
    let trigger = cx.trigger(name, &subscriber.url).filter(json!({ "type": HELD }));
    trigger.delivery(json!({ "retry": 3, "backoffDelay": "PT1H" }))
}

async fn set_paused(cx: &Context, trigger: &Resource, paused: bool) -> Result<()> {
    let annotations = json!({ "switchyard.dev/paused": paused.to_string() });
    cx.target.patch(trigger, &json!({ "metadata": { "annotations": annotations } })).await.map(drop)
}

async fn run(site: &Installation, node: &Node, words: &str) -> Result<Value> {
    let printed = client(site, node, &format!("{words} -o json")).await?.expect_success()?;
    Ok(serde_json::from_str(&printed)?)
}

async fn wait_letters(site: &Installation, node: &Node, cx: &Context, count: usize) -> Result<()> {
    eventually(&format!("{count} dead letters"), async || {
        let list = run(site, node, &format!("dead-letters list {}/refused", cx.namespace)).await?;
        ensure!(list["total"] == count && list["items"][0]["status"] == 400, "{list}");
        Ok(())
    })
    .await
}
