//! Processes that come and go, and split the work.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{Reply, Subscriber, ensure_eq, numbered};
use switchyard_testkit::process::Installation;

use crate::support::fleet::{DELIVERIES, Fleet};
use crate::support::load::Load;
use crate::support::scenario::scaled;

scenarios!(both: a_failing_subscriber_makes_nothing_repeat_when_replicas_come_and_go);
scenarios!(kafka: each_role_runs_as_a_process_of_its_own);

async fn a_failing_subscriber_makes_nothing_repeat_when_replicas_come_and_go(
    site: &Installation,
) -> Result<()> {
    let healthy = Subscriber::accepting()?;
    // An event that it fails stays unsettled, and holds the floor of its partition down.
    let patchy =
        Subscriber::start(|got| Reply::status(if got.id.ends_with("00") { 504 } else { 202 }))?;
    let failing = Subscriber::answering(&[504])?;
    let mut fleet = Fleet::start(site).await?;
    for (name, subscriber) in [("healthy", &healthy), ("patchy", &patchy), ("failing", &failing)] {
        let delivery = json!({ "retry": 3, "backoffDelay": "PT1H" });
        fleet.cx().ready(&fleet.trigger(name, subscriber).delivery(delivery)).await?;
    }
    let wait_for = async |ids: &[String]| {
        healthy.wait_drained(ids).await?;
        patchy.wait_drained(ids).await
    };

    let (ids, plain) = (numbered("e", scaled(3000, 100_000)), json!({}));
    let (inlet, third) = (fleet.inlet()?, ids.len() / 3);
    inlet.send_burst(&ids[..third], &plain).await?;
    if site.kafka().is_some() {
        fleet.add().await?;
    }
    inlet.send_burst(&ids[third..2 * third], &plain).await?;
    if site.kafka().is_some() {
        fleet.nodes.remove(1).terminate().await?;
    }
    inlet.send_burst(&ids[2 * third..], &plain).await?;
    wait_for(&ids).await?;
    fleet.terminate_all().await?;

    // Only these can be in flight, or newer than a checkpoint, at the crash.
    let recent = numbered("recent", 100);
    fleet.start_all().await?;
    fleet.inlet()?.send_burst(&recent, &plain).await?;
    wait_for(&recent).await?;
    fleet.kill_all().await?;

    let last = numbered("last", 100);
    fleet.start_all().await?;
    fleet.inlet()?.send_burst(&last, &plain).await?;
    wait_for(&last).await?;
    fleet.terminate_all().await?;
    healthy.expect_no_repeats(|id| id.starts_with("recent"))?;
    patchy.expect_no_repeats(|id| id.starts_with("recent"))?;
    // This one may still have been working on its backlog at the crash.
    let mut tried = failing.ids();
    tried.dedup();
    let repeats = failing.count() - tried.len();
    ensure!(repeats <= scaled(1500, 10_000), "{repeats} of {} failures repeated", tried.len());
    Ok(())
}

pub(crate) async fn a_rolling_restart_under_load_loses_and_repeats_nothing(
    site: &Installation,
) -> Result<()> {
    let subscriber = Subscriber::start(|_| Reply::accept().after(Duration::from_millis(200)))?;
    let mut fleet = Fleet::start(site).await?;
    fleet.cx().ready(&fleet.trigger("main", &subscriber)).await?;

    let (load, per_second) = (Load::default(), scaled(200, 1000));
    load.inlets.replace(fleet.inlets()?);
    let roll = async {
        for _ in 0..3 {
            load.wait_accepted(per_second).await?;
            // Senders go on trying the replica while it stops.
            fleet.nodes.remove(0).terminate().await?;
            load.inlets.replace(fleet.inlets()?);
            fleet.add().await?;
            load.inlets.replace(fleet.inlets()?);
        }
        load.wait_accepted(per_second).await
    };
    load.during("e", per_second as u32, roll).await?;

    let accepted = load.accepted.take();
    subscriber.wait_drained(&accepted).await?;
    fleet.terminate_all().await?;
    println!("{} accepted, {} delivered", accepted.len(), subscriber.count());
    subscriber.expect_no_repeats(|_| false)
}

async fn each_role_runs_as_a_process_of_its_own(site: &Installation) -> Result<()> {
    let start = async |role| site.start(&["--roles", role]).await;
    let controller = start("controller").await?;
    let (ingress, dispatcher) = tokio::try_join!(start("ingress"), start("dispatcher"))?;
    ensure!(controller.inlet().is_err() && dispatcher.inlet().is_err(), "a second ingress listens");

    let (subscriber, ids) = (Subscriber::accepting()?, numbered("e", 150));
    let trigger = controller.context.trigger("main", &subscriber.url);
    controller.context.open_with(&trigger).await?;
    let inlet = ingress.inlet()?;
    inlet.send_ids(&ids[..50]).await?;
    dispatcher.context.wait_counter(DELIVERIES, &[], 50).await?;
    for idle in [&controller, &ingress] {
        ensure_eq!(idle.context.counter(DELIVERIES, &[]).await?, 0);
    }

    // Events need no controller, and wait for a dispatcher.
    controller.terminate().await?;
    inlet.send_ids(&ids[50..100]).await?;
    subscriber.wait_ids(&ids[..100]).await?;
    dispatcher.terminate().await?;
    inlet.send_ids(&ids[100..]).await?;
    let _dispatcher = start("dispatcher").await?;
    subscriber.expect_exactly(&ids).await
}
