//! `replay`, `skip`, `pause` and `resume`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use switchyard_conformance::{
    Client, Context, Message, Reply, Subscriber, ensure_eq, eventually, numbered,
};
use switchyard_testkit::process::{Installation, Node};

use crate::support::commands::{client, expect_parts};

scenarios!(both: one_trigger_is_rewound_skipped_and_made_anew_even_through_a_crash);
scenarios!(kafka: a_skip_waits_in_storage_for_a_controller_and_a_dispatcher);

const DELIVERIES: &str = "switchyard_deliveries_total";

async fn one_trigger_is_rewound_skipped_and_made_anew_even_through_a_crash(
    site: &Installation,
) -> Result<()> {
    let hangs = Arc::new(AtomicBool::new(false));
    let script = hangs.clone();
    let main = Subscriber::start(move |got| match script.load(Ordering::Relaxed) {
        true if got.id.ends_with('7') => Reply::hang(),
        _ => Reply::accept(),
    })?;
    let other = Subscriber::accepting()?;
    let node = site.start(&[]).await?;
    let trigger = node.context.trigger("main", &main.url);
    let inlet = node.context.open_with(&trigger).await?;
    node.context.ready(&node.context.trigger("other", &other.url)).await?;
    let send = async |prefix, count| {
        let ids = numbered(prefix, count);
        inlet.send_ids(&ids).await?;
        anyhow::Ok((ids, next_moment().await?))
    };

    let (_, since) = send("early", 5).await?;
    let (wanted, until) = send("wanted", 20).await?;
    send("late", 5).await?;
    main.wait_count(30).await?;
    let replay = format!("replay test/main --since {since} --until {until}");
    let plan = run(site, &node, &format!("{replay} --dry-run")).await?;
    ensure_eq!((&plan["atMost"], plan.get("id")), (&json!(20), None::<&Value>));
    for round in 1..=2 {
        ensure_eq!(run(site, &node, &replay).await?["state"], "Done");
        ensure_eq!(main.count(), 30 + round * 20);
        ensure!(wanted.iter().all(|id| main.attempts(id) == 1 + round), "{:?}", main.arrivals());
    }

    run(site, &node, "pause test/main").await?;
    node.target().wait_delivery(&trigger, json!({"state": "Paused"})).await?;
    // It ends only once every partition's owner has heard of it, and so of the pause.
    ensure_eq!(run(site, &node, "skip test/main").await?["skipped"], 0);
    let (_, middle) = send("skipped", 12).await?;
    let (backlog, _) = send("kept", 3).await?;
    let skip = format!("skip test/main --until {middle}");
    ensure_eq!(run(site, &node, &format!("{skip} --dry-run")).await?["atMost"], 12);
    let said = client(site, &node, &skip).await?.expect_success()?;
    expect_parts(&said, &["up to 12 events", "Skipped 12 events."])?;
    let skipped = [("trigger", "main"), ("outcome", "skipped")];
    ensure_eq!(node.context.counter(DELIVERIES, &skipped).await?, 12);

    node.target().delete(&trigger).await?;
    node.context.ready(&trigger.clone().option("start", &middle.to_string())).await?;
    main.wait_ids(&backlog).await?;
    other.wait_count(45).await?;
    ensure_eq!((main.count(), other.count()), (73, 45));
    bad_input_is_refused(site, &node).await?;

    hangs.store(true, Ordering::Relaxed);
    let replay = format!("replay --broker test/default --since {since} --until {until} --no-wait");
    ensure_eq!(run(site, &node, &replay).await?["triggers"], 2);
    let stuck = wanted.iter().find(|id| id.ends_with('7')).expect("there are twenty");
    eventually("the replay to be under way", async || {
        ensure_eq!(main.attempts(stuck), 4);
        Ok(())
    })
    .await?;
    node.kill().await?;
    hangs.store(false, Ordering::Relaxed);
    let node = site.start(&[]).await?;
    wait_done(&node, "brokers/default").await?;
    ensure_eq!(main.attempts(stuck), 5);
    ensure!(wanted.iter().all(|id| main.attempts(id) >= 4 && other.attempts(id) >= 2));
    Ok(())
}

async fn bad_input_is_refused(site: &Installation, node: &Node) -> Result<()> {
    for (words, cause) in [
        ("replay test/absent --since 1h", "no Trigger test/absent"),
        ("skip --broker test/absent", "no Broker test/absent"),
        ("replay test/main --since yesterday", "an age such as 2h"),
        ("replay test/main --since 1h --until 2h", "after the end"),
        ("pause test/absent", "not found"),
    ] {
        client(site, node, words).await?.expect_failure(&[cause])?;
    }
    let url = format!("{}{}/skip", node.target().url, path("triggers/main"));
    let misspelt = Message::default().with_body("application/json", r#"{"untill": "2h"}"#);
    Client::http1().post(&url, misspelt).await?.expect_refusal(400, "untill")
}

async fn a_skip_waits_in_storage_for_a_controller_and_a_dispatcher(
    site: &Installation,
) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let front = site.start(&["--roles", "ingress,controller"]).await?;
    let inlet = front.context.route(&subscriber).await?;
    run(site, &front, "pause --broker test/default").await?;
    inlet.send_ids(&numbered("skipped", 10)).await?;
    let plan = run(site, &front, "skip --broker test/default --no-wait").await?;
    ensure_eq!(plan["atMost"], 10);
    ensure_eq!(progress(&front, "brokers/default").await?["state"], "Pending");
    inlet.send(Message::event("kept")).await?;
    run(site, &front, "resume --broker test/default").await?;

    let dispatcher = site.start(&["--roles", "dispatcher"]).await?;
    ensure_eq!(wait_done(&dispatcher, "brokers/default").await?["skipped"], 10);
    subscriber.wait_for("kept").await?;
    ensure_eq!(subscriber.arrivals(), ["kept"]);
    run(site, &dispatcher, "replay --broker test/default --since 1h").await?;
    ensure_eq!(subscriber.count(), 12);
    Ok(())
}

pub(crate) async fn a_trigger_is_paused_and_skipped_in_a_cluster(
    cx: &Context,
    site: &Installation,
    node: &Node,
    kubeconfig: &str,
) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let trigger = cx.trigger("main", &subscriber.url);
    let inlet = cx.open_with(&trigger.clone().option("paused", "true")).await?;
    inlet.send(Message::event("skipped")).await?;
    let name = format!("{}/main", cx.namespace);
    ensure_eq!(run(site, node, &format!("skip {name}")).await?["skipped"], 1);
    run(site, node, &format!("resume {name}")).await?;
    inlet.send(Message::event("kept")).await?;
    subscriber.wait_for("kept").await?;
    ensure_eq!(subscriber.arrivals(), ["kept"]);

    let other_change = json!({"spec": {"subscriber": {"uri": subscriber.url}}});
    node.target().try_patch(&trigger, &other_change).await?.expect_refusal(400, "only pauses")?;
    let broker = format!("{}/default", cx.namespace);
    site.run(&["pause", "--broker", &broker, "--kubeconfig", kubeconfig])
        .await?
        .expect_success()?;
    let paused = cx.target.get(&trigger).await?;
    ensure_eq!(paused["metadata"]["annotations"]["switchyard.dev/paused"], "true");
    Ok(())
}

/// A time after all that is stored, and before all that will be.
async fn next_moment() -> Result<Timestamp> {
    let moment = Timestamp::now() + SignedDuration::from_millis(1);
    eventually("the clock to move on", async || {
        ensure!(Timestamp::now() > moment);
        Ok(moment)
    })
    .await
}

async fn run(site: &Installation, node: &Node, words: &str) -> Result<Value> {
    let printed = client(site, node, &format!("{words} -o json")).await?.expect_success()?;
    Ok(serde_json::from_str(&printed)?)
}

fn path(object: &str) -> String {
    format!("/apis/switchyard.dev/v1/namespaces/test/{object}")
}

async fn progress(node: &Node, object: &str) -> Result<Value> {
    let answer = node.target().fetch(&format!("{}/moves", path(object))).await?;
    Ok(serde_json::from_slice(&answer.message.body)?)
}

async fn wait_done(node: &Node, object: &str) -> Result<Value> {
    eventually("the replay or skip to end", async || {
        let progress = progress(node, object).await?;
        ensure!(progress["state"] == "Done", "{progress}");
        Ok(progress)
    })
    .await
}
