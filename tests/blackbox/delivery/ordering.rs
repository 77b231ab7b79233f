//! Order per partition and per key.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{
    Inlet, Message, Reply, Request, Resource, Subscriber, ensure_eq, envelope, eventually, numbered,
};
use switchyard_testkit::process::Installation;
use tokio::time::sleep;

use crate::support::fleet::Fleet;

scenarios!(both:
    a_failing_key_blocks_only_itself,
    a_partition_has_one_event_in_flight_until_its_sink_has_it,
    order_holds_through_retries_catch_up_and_a_restart,
    partitions_cannot_be_added_under_an_ordered_trigger,
);
scenarios!(kafka: order_holds_while_partitions_move_between_replicas);

fn by_partition(trigger: Resource) -> Resource {
    trigger.annotate("kafka.eventing.knative.dev/delivery.order", "Ordered")
}

fn by_key(trigger: Resource) -> Resource {
    trigger.option("order", "key")
}

fn persistent(trigger: Resource) -> Resource {
    let delivery = json!({ "retry": 10_000, "backoffDelay": "PT0.01S" });
    trigger.delivery(delivery).option("backoff-max", "PT0.2S")
}

/// A round has one event for each key.
fn id(key: usize, round: usize) -> String {
    format!("{key}/{round}")
}

fn key_and_round(id: &str) -> (usize, usize) {
    let mut numbers = id.split('/').map(|number| number.parse().expect("an id made by `id`"));
    (numbers.next().expect("a key"), numbers.next().expect("a round"))
}

async fn send_round(inlet: &Inlet, keys: usize, round: usize) -> Result<()> {
    let members = |key| json!({ "partitionkey": format!("k{key}"), "data": "x".repeat(2048) });
    let events: Vec<_> = (0..keys).map(|key| envelope(&id(key, round), members(key))).collect();
    inlet.send(Message::batch(&events)).await
}

/// Fails one event in sixteen twice, so that its successors have the chance to overtake it.
fn flaky(got: &Request) -> Reply {
    let (key, round) = key_and_round(&got.id);
    let fails = (key + round) % 16 == 0 && got.attempt <= 2;
    Reply::status(if fails { 503 } else { 202 }).after(Duration::from_millis(round as u64 % 3))
}

/// Expects that each of these keys went through all its rounds, and never back to an earlier one.
async fn expect_in_order(
    subscriber: &Subscriber,
    keys: std::ops::Range<usize>,
    rounds: usize,
) -> Result<()> {
    let ids = keys.clone().flat_map(|key| (0..rounds).map(move |round| id(key, round)));
    subscriber.wait_drained(&ids.collect::<Vec<_>>()).await?;
    let mut seen = BTreeMap::<usize, Vec<usize>>::new();
    for (key, round) in subscriber.arrivals().iter().map(|id| key_and_round(id)) {
        seen.entry(key).or_default().push(round);
    }
    for key in keys {
        let mut order = seen.remove(&key).unwrap_or_default();
        order.dedup();
        ensure!(order.iter().copied().eq(0..rounds), "key {key} went {order:?}");
    }
    Ok(())
}

async fn a_failing_key_blocks_only_itself(site: &Installation) -> Result<()> {
    const KEYS: usize = 100;
    const ROUNDS: usize = 10;
    let subscriber = Subscriber::start(|got| match key_and_round(&got.id) {
        (0, _) => Reply::status(500),
        _ => flaky(got),
    })?;
    let node = site.start(&["--partitions", "1"]).await?;
    let trigger = persistent(by_key(node.context.trigger("main", &subscriber.url)));
    let inlet = node.context.open_with(&trigger).await?;
    for round in 0..ROUNDS {
        send_round(&inlet, KEYS, round).await?;
    }
    expect_in_order(&subscriber, 1..KEYS, ROUNDS).await?;
    node.target().wait_delivery(&trigger, json!({ "backlog": ROUNDS })).await?;
    expect_in_order(&subscriber, 0..1, 1).await?;

    let repaired = Subscriber::start(flaky)?;
    node.context.ready(&trigger.spec("subscriber", json!({ "uri": repaired.url }))).await?;
    expect_in_order(&repaired, 0..1, ROUNDS).await?;
    ensure!(repaired.ids().iter().all(|id| key_and_round(id).0 == 0), "other keys came again");
    Ok(())
}

async fn a_partition_has_one_event_in_flight_until_its_sink_has_it(
    site: &Installation,
) -> Result<()> {
    // It is its own sink, so that one record shows the order of both.
    let subscriber = Subscriber::start(|got| {
        let fails = got.id.ends_with('3') && got.attempt < 4;
        Reply::status(if fails { 503 } else { 202 }).after(Duration::from_millis(5))
    })?;
    let node = site.start(&["--partitions", "1"]).await?;
    let sink = json!({ "uri": format!("{}sink", subscriber.url) });
    let delivery = json!({ "retry": 1, "backoffDelay": "PT0.05S", "deadLetterSink": sink });
    let trigger = by_partition(node.context.trigger("main", &subscriber.url)).delivery(delivery);
    let (inlet, ids) = (node.context.open_with(&trigger).await?, numbered("e", 40));
    inlet.send_burst(&ids, &json!({})).await?;

    let paths =
        |id: &str| if id.ends_with('3') { &["/", "/", "/sink", "/sink"][..] } else { &["/"] };
    let expected: Vec<_> =
        ids.iter().flat_map(|id| paths(id).iter().map(move |path| format!("{id}{path}"))).collect();
    let requests = subscriber.wait_count(expected.len()).await?;
    let arrived: Vec<_> = requests.iter().map(|got| format!("{}{}", got.id, got.path)).collect();
    ensure_eq!(arrived, expected);
    ensure_eq!(subscriber.most_in_flight(), 1);
    Ok(())
}

async fn order_holds_through_retries_catch_up_and_a_restart(site: &Installation) -> Result<()> {
    const KEYS: usize = 16;
    const ROUNDS: usize = 48;
    const BARRED_ROUND: usize = 12;
    // The rounds that wait behind the barred one do not fit in this.
    let flags = ["--memory-budget", "1MiB"];
    let restarted = Arc::new(AtomicBool::new(false));
    let barring = || {
        let restarted = restarted.clone();
        Subscriber::start(move |got| match key_and_round(&got.id) {
            (_, BARRED_ROUND) if !restarted.load(Ordering::Relaxed) => Reply::status(503),
            _ => flaky(got),
        })
    };
    let (partitioned, keyed) = (barring()?, barring()?);
    let node = site.start(&flags).await?;
    let cx = &node.context;
    let inlet = cx.open_with(&persistent(by_key(cx.trigger("keyed", &keyed.url)))).await?;
    cx.ready(&persistent(by_partition(cx.trigger("partitioned", &partitioned.url)))).await?;
    for round in 0..ROUNDS {
        send_round(&inlet, KEYS, round).await?;
    }
    keyed.wait_ids(&(0..KEYS).map(|key| id(key, BARRED_ROUND)).collect::<Vec<_>>()).await?;
    partitioned.wait_for(&id(0, BARRED_ROUND)).await?;
    node.terminate().await?;

    restarted.store(true, Ordering::Relaxed);
    let _node = site.start(&flags).await?;
    expect_in_order(&keyed, 0..KEYS, ROUNDS).await?;
    expect_in_order(&partitioned, 0..KEYS, ROUNDS).await?;
    ensure!(partitioned.most_in_flight() <= 2, "more in flight than there are partitions");
    Ok(())
}

async fn order_holds_while_partitions_move_between_replicas(site: &Installation) -> Result<()> {
    const KEYS: usize = 16;
    let slow = || Subscriber::start(|got| flaky(got).after(Duration::from_millis(25)));
    let (partitioned, keyed, mut fleet) = (slow()?, slow()?, Fleet::start(site).await?);
    fleet.cx().ready(&persistent(by_key(fleet.trigger("keyed", &keyed)))).await?;
    let trigger = by_partition(fleet.trigger("partitioned", &partitioned));
    fleet.cx().ready(&persistent(trigger)).await?;

    let (inlet, moving) = (fleet.inlet()?, Cell::new(true));
    let send = async {
        let mut rounds = 0;
        while moving.get() {
            send_round(&inlet, KEYS, rounds).await?;
            rounds += 1;
            sleep(Duration::from_millis(150)).await;
        }
        anyhow::Ok(rounds)
    };
    let come_and_go = async {
        for _ in 0..2 {
            keyed.wait_count(keyed.count() + 5 * KEYS).await?;
            fleet.nodes.remove(1).terminate().await?;
            fleet.add().await?;
        }
        moving.set(false);
        Ok(())
    };
    let (rounds, ()) = tokio::try_join!(send, come_and_go)?;
    expect_in_order(&keyed, 0..KEYS, rounds).await?;
    expect_in_order(&partitioned, 0..KEYS, rounds).await
}

async fn partitions_cannot_be_added_under_an_ordered_trigger(site: &Installation) -> Result<()> {
    let (node, subscriber) = (site.start(&[]).await?, Subscriber::accepting()?);
    let cx = &node.context;
    let partitions_in_use = async || {
        node.inlet()?.send_burst(&numbered("e", 50), &json!({})).await?;
        anyhow::Ok(cx.target.metrics().await?.series("switchyard_events_produced_total", &[]).len())
    };
    let ordered = by_key(cx.trigger("in-sequence", &subscriber.url));
    cx.open_with(&ordered).await?;
    let grown = cx.broker().option("partitions", "4");
    cx.target.try_patch(&grown, &grown.0).await?.expect_refusal(422, ordered.name())?;
    ensure_eq!(partitions_in_use().await?, 2);
    subscriber.wait_count(50).await?;

    cx.target.delete(&ordered).await?;
    cx.ready(&grown).await?;
    eventually("the partitions to be added", async || {
        ensure_eq!(partitions_in_use().await?, 4);
        Ok(())
    })
    .await
}
