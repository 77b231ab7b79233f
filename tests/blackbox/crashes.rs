//! SIGKILL loses nothing that was accepted.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use serde_json::json;
use switchyard_conformance::process::Installation;
use switchyard_conformance::{Inlet, Message, Subscriber, eventually, numbered};
use tokio::time::{Instant, sleep_until};

scenarios!(both:
    ready_triggers_get_what_was_sent_while_no_dispatcher_ran,
    repeated_kills_under_load_lose_nothing_and_repeat_little,
);

const NO_DISPATCHER: &[&str] = &["--roles", "ingress,controller"];

async fn ready_triggers_get_what_was_sent_while_no_dispatcher_ran(
    site: &Installation,
) -> Result<()> {
    // One Trigger's dispatcher is killed as soon as it is Ready; the other never meets one.
    let (killed, unseen) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let node = site.start(&[]).await?;
    node.context.route(&killed).await?;
    node.kill().await?;

    let node = site.start(NO_DISPATCHER).await?;
    node.context.ready(&node.context.trigger("unseen", &unseen.url)).await?;
    let ids = numbered("e", 100);
    node.inlet()?.send_ids(&ids).await?;
    node.terminate().await?;
    ensure!(killed.count() + unseen.count() == 0, "a node without the role dispatched");

    let _node = site.start(&[]).await?;
    killed.expect_exactly(&ids).await?;
    unseen.expect_exactly(&ids).await
}

const KILLS: usize = 3;
/// 500 events a second.
const SEND_INTERVAL: Duration = Duration::from_millis(2);
const SENDS_IN_FLIGHT: usize = 64;
/// Four seconds' worth, so that several checkpoints fall in each life.
const EVENTS_PER_LIFE: usize = 2000;

/// Sends at a steady rate for ever, noting the ids that got 202.
async fn send_steadily(inlet: Inlet, life: usize, accepted: &RefCell<Vec<String>>) {
    let start = Instant::now();
    stream::iter(0..)
        .for_each_concurrent(SENDS_IN_FLIGHT, async |number: u32| {
            sleep_until(start + SEND_INTERVAL * number).await;
            let id = format!("{life}-{number}");
            let answer = inlet.post(Message::event(&id).without("partitionkey")).await;
            if answer.is_ok_and(|answer| answer.status == 202) {
                accepted.borrow_mut().push(id);
            }
        })
        .await;
}

async fn repeated_kills_under_load_lose_nothing_and_repeat_little(
    site: &Installation,
) -> Result<()> {
    let (subscriber, accepted) = (Subscriber::accepting()?, RefCell::new(Vec::new()));
    let mut node = site.start(&[]).await?;
    node.context.route_with(&subscriber.url, json!({ "retry": 10 })).await?;

    for life in 0..KILLS {
        let (inlet, goal) = (node.inlet()?, accepted.borrow().len() + EVENTS_PER_LIFE);
        let first_of_life = format!("{life}-0");
        let kill_in_mid_flow = async {
            subscriber.wait_for(&first_of_life).await?;
            eventually("events to be accepted", async || {
                let count = accepted.borrow().len();
                ensure!(count >= goal, "{count} of {goal}");
                Ok(())
            })
            .await?;
            node.kill().await
        };
        tokio::select! {
            () = send_steadily(inlet, life, &accepted) => {}
            killed = kill_in_mid_flow => killed?,
        }
        node = site.start(&[]).await?;
    }

    let accepted = accepted.into_inner();
    subscriber.wait_ids(&accepted).await?;
    node.terminate().await?;
    let mut distinct = subscriber.ids();
    distinct.dedup();
    let duplicates = subscriber.count() - distinct.len();
    println!("{} accepted, {duplicates} duplicates after {KILLS} kills", accepted.len());
    // A kill repeats what was settled since the last checkpoint: about one second in four.
    ensure!(duplicates <= accepted.len() / 2, "{duplicates} duplicates of {}", accepted.len());
    Ok(())
}
