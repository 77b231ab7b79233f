//! Ledgers that lose their end to a cut, or everything to retention.

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{Context, Inlet, Message, Resource, Subscriber, eventually};
use switchyard_testkit::faults::{Cluster, LogMark};
use switchyard_testkit::process::{Backend, Installation, Kubernetes, Node};

use crate::support::commands::client;
use crate::support::scenario::binary;

scenarios!(kafka:
    expired_revisions_are_rebuilt_with_every_backlog,
    expired_ledgers_are_rebuilt_from_kubernetes,
    a_rebuild_that_must_wait_outlasts_its_leader,
    redriven_copies_keep_their_trigger_through_a_rebuild,
    expired_resources_are_restored_or_refused_by_name,
);
scenarios!(embedded: a_cut_in_the_ledgers_loses_no_backlog);

const NO_DISPATCHER: &[&str] = &["--roles", "ingress,controller"];

/// A Trigger that has had every event, and a paused one that has had none.
struct Routes {
    flowing: Subscriber,
    held: Subscriber,
}

impl Routes {
    async fn with_backlog(cx: &Context, inlet: &Inlet) -> Result<Self> {
        let routes = Self { flowing: Subscriber::accepting()?, held: Subscriber::accepting()? };
        inlet.send(Message::event("before any Trigger")).await?;
        cx.ready(&cx.trigger("flowing", &routes.flowing.url)).await?;
        cx.ready(&routes.held_trigger(cx, true)).await?;
        for id in ["1", "2", "3"] {
            inlet.send(Message::event(id)).await?;
        }
        routes.flowing.wait_count(3).await?;
        Ok(routes)
    }

    fn held_trigger(&self, cx: &Context, paused: bool) -> Resource {
        cx.trigger("held", &self.held.url).option("paused", &paused.to_string())
    }

    /// Expects that both Triggers end up with each event once, and that a new one works.
    async fn expect_whole(&self, cx: &Context, inlet: &Inlet) -> Result<()> {
        let late = Subscriber::accepting()?;
        for trigger in [self.held_trigger(cx, false), cx.trigger("late", &late.url)] {
            eventually("a leader", async || cx.apply(&trigger).await).await?;
            cx.target.wait_ready(&trigger).await?;
        }
        eventually("Kafka", async || inlet.send(Message::event("4")).await).await?;
        self.held.expect_exactly(&["1", "2", "3", "4"]).await.context("the paused Trigger")?;
        self.flowing.expect_exactly(&["1", "2", "3", "4"]).await.context("the other Trigger")?;
        late.expect_exactly(&["4"]).await
    }
}

fn expect_logged(site: &Installation, text: &str) -> Result<()> {
    ensure!(!site.log_excerpt(text).is_empty(), "no process logged {text:?}");
    Ok(())
}

async fn expire(site: &Installation, suffixes: &[&str]) -> Result<()> {
    for suffix in suffixes {
        site.kafka().context("no Kafka")?.expire(&format!("{}.{suffix}", site.name), 0).await?;
    }
    Ok(())
}

async fn start_with_backlog(site: &Installation) -> Result<(Node, Routes)> {
    let node = site.start(&[]).await?;
    let cx = &node.context;
    let routes = Routes::with_backlog(cx, &cx.open(&cx.broker()).await?).await?;
    Ok((node, routes))
}

async fn expired_revisions_are_rebuilt_with_every_backlog(site: &Installation) -> Result<()> {
    let (node, routes) = start_with_backlog(site).await?;
    node.terminate().await?;
    expire(site, &["revisions", "cluster"]).await?;
    let node = site.start(&[]).await?;
    routes.expect_whole(&node.context, &node.inlet()?).await?;
    expect_logged(site, "rebuilding the routes")
}

async fn a_rebuild_that_must_wait_outlasts_its_leader(site: &Installation) -> Result<()> {
    let (node, subscriber) = (site.start(&[]).await?, Subscriber::accepting()?);
    let cx = &node.context;
    let data = json!({ "default.topic.partitions": "1" });
    let config = cx.object("v1", "ConfigMap", "kafka").field("data", data);
    let trigger = cx.trigger("main", &subscriber.url);
    cx.apply(&config).await?;
    let inlet = cx.open(&cx.broker().spec("config", config.reference())).await?;
    cx.ready(&trigger).await?;
    cx.expect_only(&inlet, &subscriber, &[]).await?;
    node.terminate().await?;

    let node = site.start(NO_DISPATCHER).await?;
    node.inlet()?.send(Message::event("waiting")).await?;
    node.target().delete(&config).await?;
    node.terminate().await?;
    expire(site, &["revisions"]).await?;
    let node = site.start(&[]).await?;
    node.target().wait_condition(&trigger, "SubscriptionReady", "False").await?;
    node.terminate().await?;

    let node = site.start(&[]).await?;
    node.context.apply(&config).await?;
    subscriber.expect_exactly(&["sentinel", "waiting"]).await
}

async fn redriven_copies_keep_their_trigger_through_a_rebuild(site: &Installation) -> Result<()> {
    let front_flags = [NO_DISPATCHER, &["--partitions", "1"]].concat();
    let front = site.start(&front_flags).await?;
    let _dispatcher = site.start(&["--roles", "dispatcher"]).await?;
    let subscriber = Subscriber::answering(&[400, 202])?;
    let trigger = front.context.trigger("main", &subscriber.url);
    let inlet = front.context.open_with(&trigger).await?;
    inlet.send_all(["before", "after"].map(Message::event)).await?;
    front.context.dead_letters("main", 2).await?;
    let redrive = async |node: &Node, id| {
        let words = format!("dead-letters redrive test/main --id {id}");
        client(site, node, &words).await?.expect_success()
    };

    // Only its note can take a copy past this filter.
    let trigger = trigger.filter(json!({ "type": "another" }));
    front.context.ready(&trigger.clone().option("paused", "true")).await?;
    front.target().wait_delivery(&trigger, json!({ "state": "Paused" })).await?;
    redrive(&front, "before").await?;
    front.target().wait_delivery(&trigger, json!({ "backlog": 1 })).await?;
    front.terminate().await?;
    expire(site, &["revisions"]).await?;

    let front = site.start(&front_flags).await?;
    front.context.ready(&trigger.option("paused", "false")).await?;
    subscriber.wait_count(3).await.context("the copy under the lost key")?;
    redrive(&front, "after").await?;
    subscriber.expect_exactly(&["before", "before", "after", "after"]).await
}

async fn expired_ledgers_are_rebuilt_from_kubernetes(site: &Installation) -> Result<()> {
    let (cluster, name) = (Kubernetes::shared()?, site.name.as_str());
    cluster.kubectl(&["create", "namespace", name]).await?;
    let kubeconfig = cluster.kubeconfig().to_str().context("a path that is not UTF-8")?;
    let mode = ["--kubernetes", "--kubeconfig", kubeconfig];
    let flags = [&mode[..], &["--broker-class", name, "--system-namespace", name]].concat();
    let cx = Context::fresh(cluster.target().await?.with_class(name));

    let node = site.start(&flags).await?;
    let routes = Routes::with_backlog(&cx, &cx.open(&cx.broker()).await?).await?;
    node.terminate().await?;
    expire(site, &["revisions", "claims", "cluster"]).await?;
    let node = site.start(&flags).await?;
    let inlet = Inlet::new(format!("{}/{}/default", node.inlet()?.origin(), cx.namespace));
    routes.expect_whole(&cx, &inlet).await?;
    cx.clean_up().await
}

async fn expired_resources_are_restored_or_refused_by_name(site: &Installation) -> Result<()> {
    let (first, routes) = start_with_backlog(site).await?;
    expire(site, &["resources"]).await?;
    let second = site.start(&[]).await?;
    second.target().get(&routes.held_trigger(&second.context, true)).await?;
    first.terminate().await?;
    second.terminate().await?;

    // With no copy left, only the manifests can bring the objects back.
    expire(site, &["resources"]).await?;
    let topic = format!("{}.resources", site.name);
    site.spawn(site.serve_command(&[]))?.finish().await?.expect_failure(&[&topic, "gone"])?;
    let kafka = site.kafka().context("no Kafka")?;
    kafka.delete_topic(&topic).await?;
    let node = site.start(&[]).await?;
    reapply(&node, &routes).await
}

async fn reapply(node: &Node, routes: &Routes) -> Result<()> {
    let cx = &node.context;
    cx.open_with(&cx.trigger("flowing", &routes.flowing.url)).await?;
    routes.expect_whole(cx, &node.inlet()?).await
}

/// An installation whose ledgers are about to lose both Triggers.
struct Victim {
    site: Installation,
    node: Node,
    routes: Routes,
    marks: Vec<LogMark>,
}

impl Victim {
    async fn start(cluster: &Cluster, ledgers: &[&str]) -> Result<Self> {
        let site = Installation::new(binary(), Backend::Embedded)?;
        let flags = ["--kafka", &cluster.bootstrap()];
        let node = site.start(&flags).await?;
        node.context.ready(&node.context.broker()).await?;
        // The next leader's claim is lost too.
        node.terminate().await?;
        let marks =
            ledgers.iter().map(|ledger| cluster.mark(&format!("{}.{ledger}", site.name), 0));
        let marks = marks.collect::<Result<_>>()?;
        let node = site.start(&flags).await?;
        let routes = Routes::with_backlog(&node.context, &node.inlet()?).await?;
        Ok(Self { site, node, routes, marks })
    }
}

/// Edits a filter and sends an event that only the edit matches, with no checkpoint to show it.
async fn edit_unseen(cluster: &Cluster) -> Result<(Installation, Subscriber, LogMark)> {
    let site = Installation::new(binary(), Backend::Embedded)?;
    let node = site.start(&[&["--kafka", &cluster.bootstrap()], NO_DISPATCHER].concat()).await?;
    let (cx, subscriber) = (&node.context, Subscriber::accepting()?);
    let trigger = |id| cx.trigger("main", &subscriber.url).filter(json!({ "id": id }));
    let inlet = cx.open_with(&trigger("before")).await?;
    let mark = cluster.mark(&format!("{}.revisions", site.name), 0)?;
    cx.ready(&trigger("edited")).await?;
    inlet.send(Message::event("edited")).await?;
    node.terminate().await?;
    Ok((site, subscriber, mark))
}

async fn a_cut_in_the_ledgers_loses_no_backlog(_: &Installation) -> Result<()> {
    let mut cluster = Cluster::start(1).await?;
    let (running, stopped, forgetful) = tokio::try_join!(
        Victim::start(&cluster, &["revisions", "resources", "moves"]),
        Victim::start(&cluster, &["revisions"]),
        Victim::start(&cluster, &["resources"]),
    )?;
    let (cx, replayed) = (&running.node.context, Subscriber::accepting()?);
    cx.ready(&cx.trigger("replayed", &replayed.url).option("start", "earliest")).await?;
    replayed.wait_count(4).await?;
    replay(&running.node, &running.site).await?;
    replayed.wait_count(4 + 4).await?;
    tokio::try_join!(stopped.node.terminate(), forgetful.node.terminate())?;
    let (edited, subscriber, mark) = edit_unseen(&cluster).await?;
    let marks = [running.marks, stopped.marks, forgetful.marks, vec![mark]];
    cluster.cut(&Vec::from_iter(marks.into_iter().flatten())).await?;

    let flags = ["--kafka", &cluster.bootstrap()];
    let explain = |site: &Installation, result: Result<()>, which: &str| {
        result.with_context(|| format!("{}the {which} installation", site.log_excerpt("")))
    };
    let (ran, restarted, reapplied) = tokio::join!(
        async {
            running.routes.expect_whole(&running.node.context, &running.node.inlet()?).await?;
            expect_logged(&running.site, &format!("topic {}.revisions", running.site.name))?;
            // Its number is not taken for that of the replay before the cut.
            replayed.wait_for("4").await?;
            let before = replayed.count();
            replay(&running.node, &running.site).await?;
            replayed.wait_count(before + 5).await.map(drop)
        },
        async {
            let node = stopped.site.start(&flags).await?;
            stopped.routes.expect_whole(&node.context, &node.inlet()?).await?;
            expect_logged(&stopped.site, "rebuilding the routes")
        },
        async { reapply(&forgetful.site.start(&flags).await?, &forgetful.routes).await },
    );
    explain(&running.site, ran, "running")?;
    explain(&stopped.site, restarted, "stopped")?;
    explain(&forgetful.site, reapplied, "forgetful")?;
    let _node = edited.start(&flags).await?;
    explain(&edited, subscriber.expect_exactly(&["edited"]).await, "edited")
}

async fn replay(node: &Node, site: &Installation) -> Result<()> {
    let server = &node.target().url;
    let args = ["replay", "test/replayed", "--since", "1h", "--server", server];
    site.run(&args).await?.expect_success().map(drop)
}
