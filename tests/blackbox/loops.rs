//! Chains of events that feed themselves stop, and say why.

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::process::Installation;
use switchyard_conformance::{Context, Message, Reply, Subscriber, count_down, ensure_eq};

use crate::fleet::DELIVERIES;

scenarios!(both: one_echo_stops_at_the_hop_limit);
scenarios!(both, alone:
    two_echoes_stop_after_bounded_work,
    a_chain_that_branches_through_two_brokers_stops,
);

/// An event may have 10,000 descendants. Each is delivered twice here, and the first replies
/// come before their Triggers are known to reply.
const MOST_DELIVERIES: u64 = 50_000;

fn echoing() -> Result<Subscriber> {
    Subscriber::start(|_| Reply::new(200, Message::event("echo").without("partitionkey")))
}

/// Waits until each stored event is settled for its `matches` Triggers; returns the deliveries.
async fn wait_until_quiet(cx: &Context, matches: u64) -> Result<u64> {
    let mut settled = 0;
    count_down("the chain to stop", async || {
        // A delivery stores its offspring before it settles, so the order of reading matters.
        settled = cx.counter(DELIVERIES, &[]).await?;
        let stored = cx.counter("switchyard_events_produced_total", &[]).await?;
        let quiet = settled == stored * matches;
        Ok(if quiet { 0 } else { MOST_DELIVERIES.saturating_sub(settled) as usize })
    })
    .await?;
    ensure!(settled < MOST_DELIVERIES, "the chain goes on after {settled} deliveries");
    println!("the chain stopped after {settled} deliveries");
    Ok(settled)
}

async fn expect_reason(cx: &Context, brokers: &[&str], cause: &str) -> Result<()> {
    let mut letters = Vec::new();
    for broker in brokers {
        letters.extend(cx.list_dead_letters(broker, "limit=20").await?);
    }
    ensure!(!letters.is_empty(), "the chain ended with no dead letter");
    for letter in letters {
        ensure!(letter["reason"].to_string().contains(cause), "{letter}");
    }
    Ok(())
}

async fn one_echo_stops_at_the_hop_limit(site: &Installation) -> Result<()> {
    let (node, echo) = (site.start(&[]).await?, echoing()?);
    node.context.route(&echo).await?.send(Message::event("a")).await?;
    ensure_eq!(wait_until_quiet(&node.context, 1).await?, 255);
    expect_reason(&node.context, &["default"], "hop").await
}

async fn two_echoes_stop_after_bounded_work(site: &Installation) -> Result<()> {
    let (node, echo) = (site.start(&[]).await?, echoing()?);
    let inlet = node.context.route(&echo).await?;
    node.context.ready(&node.context.trigger("second", &echo.url)).await?;
    inlet.send(Message::event("a")).await?;
    ensure_eq!(wait_until_quiet(&node.context, 2).await?, echo.count() as u64);
    expect_reason(&node.context, &["default"], "descendants").await
}

async fn a_chain_that_branches_through_two_brokers_stops(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let cx = &node.context;
    let [left, right] = ["left", "right"].map(|name| cx.named_broker(name));
    let inlet = cx.open(&left).await?;
    let right_url = cx.open(&right).await?.url;
    // One Trigger of each pair names the other Broker by reference, and one by its address.
    for (from, to, url) in [(&left, &right, &right_url), (&right, &left, &inlet.url)] {
        for (how, subscriber) in [("ref", to.reference()), ("uri", json!(url))] {
            let trigger = cx.trigger(&format!("{}-by-{how}", to.name()), "");
            let trigger = trigger.spec("broker", json!(from.name()));
            cx.ready(&trigger.spec("subscriber", json!({ how: subscriber }))).await?;
        }
    }
    inlet.send(Message::event("a")).await?;
    wait_until_quiet(cx, 2).await?;
    expect_reason(cx, &["left", "right"], "descendants").await
}
