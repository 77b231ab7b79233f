//! A Trigger's limits hold for all replicas together.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{Reply, Subscriber, ensure_eq, numbered};
use switchyard_testkit::process::Installation;
use tokio::time::Instant;

use crate::support::fleet::{DELIVERIES, Fleet};
use crate::support::scenario::{full_size, scaled};

scenarios!(both: a_rate_limit_spreads_a_burst_out);

pub(crate) async fn max_in_flight_is_reached_and_never_passed(site: &Installation) -> Result<()> {
    let fleet = Fleet::start(site).await?;
    let fill = async |limit: usize, least: usize| {
        let subscriber = Subscriber::start(|_| Reply::accept().after(Duration::from_secs(1)))?;
        let name = format!("limit-{limit}");
        let trigger = fleet.cx().trigger(&name, &subscriber.url).filter(json!({ "type": name }));
        fleet.cx().ready(&trigger.option("max-in-flight", &limit.to_string())).await?;
        let ids = numbered("e", limit * scaled(6, 20));
        fleet.inlet()?.send_burst(&ids, &json!({ "type": name })).await?;
        subscriber.expect_exactly(&ids).await?;
        let most = subscriber.most_in_flight();
        println!("at most {most} in flight under a limit of {limit}");
        ensure!((least..=limit).contains(&most), "{most} in flight under a limit of {limit}");
        Ok(())
    };
    tokio::try_join!(fill(5, 5), fill(500, 450)).map(drop)
}

async fn a_rate_limit_spreads_a_burst_out(site: &Installation) -> Result<()> {
    const INTERVAL: Duration = Duration::from_millis(100);
    let (subscriber, fleet) = (Subscriber::accepting()?, Fleet::start(site).await?);
    // Waiting for its turn must cost an event neither a retry nor its timeout.
    let trigger =
        fleet.trigger("main", &subscriber).delivery(json!({ "retry": 0, "timeout": "PT4S" }));
    fleet.cx().ready(&trigger.option("rate-limit", "10")).await?;
    let (ids, started) = (numbered("e", scaled(60, 300)), Instant::now());
    fleet.inlet()?.send_burst(&ids, &json!({})).await?;
    subscriber.wait_drained(&ids).await?;
    subscriber.expect_exactly(&ids).await?;

    // Each replica may send its first at once.
    let (requests, replicas) = (subscriber.requests(), fleet.nodes.len());
    for (turns, request) in (0..).zip(&requests[replicas - 1..]) {
        let at = request.at - started;
        ensure!(at >= INTERVAL * turns * 98 / 100, "turn {turns} came after {at:?}");
    }
    let took = requests.last().context("no request")?.at - started;
    println!("{} events took {took:.1?}", ids.len());
    ensure!(!full_size() || took < Duration::from_secs(36), "the burst took {took:?}");
    let failures = [("outcome", "failure")];
    ensure_eq!(fleet.counter("switchyard_delivery_attempts_total", &failures).await?, 0);
    ensure_eq!(fleet.counter(DELIVERIES, &[("outcome", "dead_letter_store")]).await?, 0);
    Ok(())
}
