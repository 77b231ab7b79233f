//! Installations that lose the tails of their logs in one power cut of a private Kafka node.
//! They share it because starting Kafka takes longer than all the rest.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use serde_json::json;
use switchyard_conformance::{
    Inlet, Message, Reply, Subscriber, condition, ensure_eq, eventually, numbered,
};
use switchyard_testkit::faults::{Cluster, LogMark};
use switchyard_testkit::process::{Backend, Installation, Kafka, Kcat, Node, shared};
use tokio::sync::{Mutex, mpsc, watch};

use super::{topic_of_broker, wait_bodies};
use crate::support::commands::client;
use crate::support::scenario::binary;
use crate::topics::source;

const TRUNCATIONS: &str = "switchyard_log_truncations_total";

/// One installation's part in the power cut.
struct Site<'a> {
    site: Installation,
    bootstrap: String,
    cluster: &'a Mutex<Cluster>,
    /// The power is cut when the last of these is dropped.
    marks: RefCell<Option<mpsc::UnboundedSender<LogMark>>>,
    is_back: watch::Receiver<bool>,
}

impl Site<'_> {
    async fn start(&self, roles: &str) -> Result<Node> {
        self.site.start(&["--kafka", &self.bootstrap, "--partitions", "1", "--roles", roles]).await
    }

    /// What the topic gets from now on will be lost.
    async fn mark(&self, topic: &str) -> Result<()> {
        let mark = self.cluster.lock().await.mark(topic, 0)?;
        let marks = self.marks.borrow();
        marks.as_ref().and_then(|marks| marks.send(mark).ok()).context("the cut is over")
    }

    async fn suffer(&self) -> Result<()> {
        self.marks.take();
        Ok(self.is_back.clone().wait_for(|&is_back| is_back).await.map(drop)?)
    }
}

#[tokio::test]
async fn every_event_accepted_after_a_power_cut_of_kafka_arrives() -> Result<()> {
    type Scenario = for<'a> fn(&'a Site<'a>) -> LocalBoxFuture<'a, Result<()>>;
    macro_rules! named {
        ($($name:ident),+) => { [$((stringify!($name), (|site| $name(site).boxed_local()) as Scenario)),+] };
    }
    let scenarios = named![
        a_running_dispatcher_reads_on_from_the_cut_and_reports_it,
        a_stopped_dispatcher_finds_the_cut_in_a_log_that_has_grown_back,
        filters_and_skips_from_before_the_cut_keep_their_meaning,
        dead_letters_are_not_taken_for_lost_ones,
        sources_read_on_from_the_cut,
        lost_checkpoints_cost_only_repeats,
        a_replay_is_not_taken_for_a_lost_one
    ];
    let _turn = shared().await;
    let cluster = Cluster::start(1).await?;
    let (bootstrap, cluster) = (cluster.bootstrap(), Mutex::new(cluster));
    let ((marks, mut marked), (back, is_back)) = (mpsc::unbounded_channel(), watch::channel(false));
    let runs = scenarios.map(|(name, scenario)| {
        let (marks, is_back) = (RefCell::new(Some(marks.clone())), is_back.clone());
        let (bootstrap, cluster) = (bootstrap.clone(), &cluster);
        async move {
            // `--kafka` overrides the back end, and the topics go with the cluster.
            let site = Installation::new(binary(), Backend::Embedded)?;
            let site = Site { site, bootstrap, cluster, marks, is_back };
            let outcome = scenario(&site).await;
            let panics = site.site.log_excerpt("panicked at");
            ensure!(panics.is_empty(), "{name}: {panics}");
            outcome.map_err(|it| anyhow::anyhow!("{name}: {it:#}\n{}", site.site.log_excerpt("")))
        }
    });
    drop(marks);
    let cut = async {
        let (back, mut all) = (back, Vec::new());
        while let Some(mark) = marked.recv().await {
            all.push(mark);
        }
        cluster.lock().await.cut(&all).await.map(|()| _ = back.send(true))
    };
    let (outcomes, cut) = tokio::join!(join_all(runs), cut);
    let failures = outcomes.into_iter().chain([cut]).filter_map(Result::err);
    let failures: Vec<_> = failures.map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Sends numbered events. The first after the cut may get 503 while the producer reconnects.
async fn send(inlet: &Inlet, prefix: &str, count: usize) -> Result<Vec<String>> {
    let ids = numbered(prefix, count);
    for id in &ids {
        let event = Message::event(id).with("type", prefix);
        eventually("an event to be accepted", async || inlet.send(event.clone()).await).await?;
    }
    Ok(ids)
}

async fn a_running_dispatcher_reads_on_from_the_cut_and_reports_it(site: &Site<'_>) -> Result<()> {
    let node = site.start("ingress,controller,dispatcher").await?;
    let cx = &node.context;
    let [flowing, paused] = [Subscriber::accepting()?, Subscriber::accepting()?];
    let retrying = Subscriber::start(|got| match got.id.starts_with("lost") {
        true => Reply::status(503),
        false => Reply::accept(),
    })?;
    let trigger = cx.trigger("flowing", &flowing.url);
    let inlet = cx.open_with(&trigger).await?;
    let hourly = json!({ "retry": 5, "backoffPolicy": "linear", "backoffDelay": "PT1H" });
    let waits = cx.trigger("retrying", &retrying.url).delivery(hourly);
    cx.ready(&waits).await?;
    let held = cx.trigger("paused", &paused.url);
    cx.ready(&held.clone().option("paused", "true")).await?;

    let kept = send(&inlet, "kept", 10).await?;
    site.mark(&topic_of_broker(&node).await?).await?;
    let lost = send(&inlet, "lost", 20).await?;
    flowing.wait_ids(&lost).await?;
    retrying.wait_ids(&lost).await?;
    site.suffer().await?;

    let new = send(&inlet, "new", 30).await?;
    flowing.wait_ids(&new).await?;
    ensure!(kept.iter().all(|id| flowing.attempts(id) == 1), "{:?}", flowing.arrivals());
    retrying.wait_ids(&new).await?;
    node.target().wait_delivery(&waits, json!({ "backlog": 0 })).await?;
    cx.ready(&held.option("paused", "false")).await?;
    paused.wait_ids(&[kept, new].concat()).await?;

    cx.wait_counter(TRUNCATIONS, &[("broker", "default")], 1).await?;
    let logged = site.site.log_excerpt("the log was truncated");
    ensure!(logged.contains("offset=10") && logged.contains("records=20"), "{logged}");
    let broker = node.target().get(&cx.broker()).await?;
    ensure_eq!(condition(&broker, "Delivering")["reason"], "LogTruncated");
    let error = &node.target().get(&trigger).await?["status"]["delivery"]["lastError"];
    ensure!(error["message"].as_str().is_some_and(|it| it.contains("offset 10")), "{error}");
    Ok(())
}

async fn a_stopped_dispatcher_finds_the_cut_in_a_log_that_has_grown_back(
    site: &Site<'_>,
) -> Result<()> {
    let front = site.start("ingress,controller").await?;
    let dispatcher = site.start("dispatcher").await?;
    let subscriber = Subscriber::accepting()?;
    let inlet = front.context.route(&subscriber).await?;
    let kept = send(&inlet, "kept", 10).await?;
    site.mark(&topic_of_broker(&front).await?).await?;
    subscriber.wait_ids(&send(&inlet, "lost", 20).await?).await?;
    dispatcher.terminate().await?;
    site.suffer().await?;

    let new = send(&inlet, "new", 30).await?;
    let dispatcher = site.start("dispatcher").await?;
    subscriber.wait_ids(&new).await?;
    ensure!(kept.iter().all(|id| subscriber.attempts(id) == 1), "{:?}", subscriber.arrivals());
    dispatcher.context.wait_counter(TRUNCATIONS, &[], 1).await
}

/// No dispatcher has read any of what is lost, so only the routes know of those offsets.
async fn filters_and_skips_from_before_the_cut_keep_their_meaning(site: &Site<'_>) -> Result<()> {
    let front = site.start("ingress,controller").await?;
    let cx = &front.context;
    let [edited, skipping, made_before, made_after] = [(); 4].map(|()| Subscriber::accepting());
    let (edited, skipping, made_before, made_after) =
        (edited?, skipping?, made_before?, made_after?);
    let of_type = |kind| cx.trigger("edited", &edited.url).filter(json!({ "type": kind }));
    let inlet = cx.open_with(&of_type("kept")).await?;
    cx.ready(&cx.trigger("skipping", &skipping.url)).await?;
    let kept = send(&inlet, "kept", 10).await?;
    site.mark(&topic_of_broker(&front).await?).await?;
    send(&inlet, "lost", 20).await?;
    cx.ready(&of_type("new")).await?;
    cx.ready(&cx.trigger("before", &made_before.url)).await?;
    client(&site.site, &front, "skip test/skipping --no-wait").await?.expect_success()?;
    site.suffer().await?;

    let new = send(&inlet, "new", 5).await?;
    cx.ready(&cx.trigger("after", &made_after.url)).await?;
    let last = send(&inlet, "last", 25).await?;
    let _dispatcher = site.start("dispatcher").await?;
    let since_the_cut = [&new[..], &last].concat();
    made_before.expect_exactly(&since_the_cut).await?;
    skipping.expect_exactly(&since_the_cut).await?;
    edited.expect_exactly(&[kept, new].concat()).await?;
    made_after.expect_exactly(&last).await
}

async fn dead_letters_are_not_taken_for_lost_ones(site: &Site<'_>) -> Result<()> {
    // Only the front is asked, so its index is as old as the last question.
    let front = site.start("ingress,controller").await?;
    let dispatcher = site.start("dispatcher").await?;
    let (cx, refusing) = (&front.context, Subscriber::answering(&[400])?);
    let of_type = |kind| cx.trigger(kind, &refusing.url).filter(json!({ "type": kind }));
    let inlet = cx.open_with(&of_type("old")).await?;
    cx.ready(&of_type("new")).await?;
    send(&inlet, "old", 2).await?;
    cx.dead_letters("old", 2).await?;
    let topics = Kafka::at(site.bootstrap.clone())?.topics()?.into_keys();
    let mut stores = topics.filter(|it| it.starts_with(&site.site.name) && it.contains("dead"));
    site.mark(&stores.next().context("no dead-letter store")?).await?;
    send(&inlet, "old", 3).await?;
    cx.dead_letters("old", 5).await?;
    dispatcher.terminate().await?;
    site.suffer().await?;

    send(&inlet, "new", 6).await?;
    let dispatcher = site.start("dispatcher").await?;
    let stored = [("trigger", "new"), ("outcome", "dead_letter_store")];
    dispatcher.context.wait_counter("switchyard_deliveries_total", &stored, 6).await?;
    cx.dead_letters("new", 6).await?;
    ensure_eq!(cx.list_dead_letters("default", "trigger=old").await?.len(), 2);
    Ok(())
}

async fn sources_read_on_from_the_cut(site: &Site<'_>) -> Result<()> {
    let node = site.start("ingress,controller,dispatcher").await?;
    let kcat = Kcat::on(Kafka::at(site.bootstrap.clone())?, &site.site);
    let topic = kcat.create("orders", 1).await?;
    let [running, stopped] = [Subscriber::accepting()?, Subscriber::accepting()?];
    let to = |name, subscriber: &Subscriber| {
        source(&node.context, &kcat, name, &topic, json!({ "uri": subscriber.url }))
    };
    node.context.ready(&to("running", &running)).await?;
    node.context.ready(&to("stopped", &stopped)).await?;
    let (kept, lost, new) = (numbered("kept", 10), numbered("lost", 20), numbered("new", 30));
    kcat.produce(&topic, &[], &kept).await?;
    site.mark(&topic).await?;
    kcat.produce(&topic, &[], &lost).await?;
    wait_bodies(&running, &lost).await?;
    wait_bodies(&stopped, &lost).await?;
    // Ending the process commits the offsets.
    node.context.apply(&to("stopped", &stopped).spec("consumers", json!(0))).await?;
    let resumed = to("stopped", &stopped).spec("consumers", json!(1));
    node.terminate().await?;
    let node = site.start("ingress,controller,dispatcher").await?;
    kcat.produce(&topic, &[], &["more"]).await?;
    wait_bodies(&running, &["more".into()]).await?;
    site.suffer().await?;

    kcat.produce(&topic, &[], &new).await?;
    eventually("the source to be resumed", async || node.context.apply(&resumed).await).await?;
    for (name, subscriber) in [("stopped", &stopped), ("running", &running)] {
        wait_bodies(subscriber, &new).await.context(name)?;
        let requests = subscriber.requests();
        ensure_eq!(
            requests.iter().filter(|it| it.text().starts_with("kept")).count(),
            10,
            "{name}"
        );
        let labels = [("source", name)];
        node.context.wait_counter("switchyard_source_truncations_total", &labels, 1).await?;
    }
    Ok(())
}

async fn lost_checkpoints_cost_only_repeats(site: &Site<'_>) -> Result<()> {
    let node = site.start("ingress,controller,dispatcher").await?;
    let subscriber = Subscriber::accepting()?;
    let trigger = node.context.trigger("all", &subscriber.url);
    let inlet = node.context.open_with(&trigger).await?;
    let settle = async |node: &Node, inlet: &Inlet, prefix: &str| {
        subscriber.wait_ids(&send(inlet, prefix, 3).await?).await?;
        let saved = json!({ "state": "Flowing", "backlog": 0, "unmatched": 0 });
        node.target().wait_delivery(&trigger, saved).await
    };
    settle(&node, &inlet, "kept").await?;
    site.mark(&format!("{}.checkpoints", site.site.name)).await?;
    // The claim of this second process is lost too.
    node.terminate().await?;
    let node = site.start("ingress,controller,dispatcher").await?;
    let inlet = node.inlet()?;
    for round in 0..4 {
        settle(&node, &inlet, &format!("forgotten{round}")).await?;
    }
    site.suffer().await?;

    settle(&node, &inlet, "new").await?;
    node.terminate().await?;
    // What was saved after the cut counts, so nothing more is repeated.
    let arrived = subscriber.count();
    let node = site.start("ingress,controller,dispatcher").await?;
    settle(&node, &node.inlet()?, "last").await?;
    ensure_eq!(subscriber.count(), arrived + 3);
    Ok(())
}

async fn a_replay_is_not_taken_for_a_lost_one(site: &Site<'_>) -> Result<()> {
    let node = site.start("ingress,controller,dispatcher").await?;
    let subscriber = Subscriber::accepting()?;
    let inlet = node.context.open_with(&node.context.trigger("all", &subscriber.url)).await?;
    subscriber.wait_ids(&send(&inlet, "kept", 1).await?).await?;
    let replay = async |arrivals| {
        let command = "replay test/all --since 1h --no-wait";
        eventually("a replay", async || client(&site.site, &node, command).await?.expect_success())
            .await?;
        subscriber.wait_count(arrivals).await.map(drop)
    };
    replay(2).await?;
    site.mark(&format!("{}.moves", site.site.name)).await?;
    replay(3).await?;
    replay(4).await?;
    site.suffer().await?;
    replay(5).await
}
