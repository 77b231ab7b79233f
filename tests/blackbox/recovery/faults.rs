//! The short form of the fault suite; `scripts/faults` runs the long one.
//!
//! `FAULTS_SEED=N` repeats the faults of a run that failed.

use std::time::Duration;

use anyhow::{Result, ensure};
use switchyard_testkit::faults::{self, Cluster, Layout, Plan, Report};
use switchyard_testkit::process::shared;

use crate::support::scenario::{binary, full_size};

fn seed() -> Result<u64> {
    let seed = std::env::var("FAULTS_SEED").map_or(Ok(fastrand::u64(..)), |seed| seed.parse())?;
    println!("FAULTS_SEED={seed}");
    Ok(seed)
}

fn check(reports: &[Report]) -> Result<()> {
    println!("{}", faults::table(reports));
    reports.iter().try_for_each(Report::check)
}

pub(crate) async fn crash_the_embedded_log_and_break_its_disk() -> Result<()> {
    let plan = Plan { events: 8000, faults: 12, rate: 1000, seed: seed()? };
    check(&[faults::embedded(&binary(), plan).await?])
}

pub(crate) async fn cut_the_power_with_syncs_ignored() -> Result<()> {
    let plan = Plan { events: 500, faults: 1, rate: 1000, seed: seed()? };
    let report = faults::embedded_without_syncs(&binary(), plan).await?;
    println!("{} of {} lost", report.lost, report.accepted);
    // Those accepted after the cut must arrive, or this would only show a broken server.
    ensure!((1..=report.accepted - plan.events).contains(&report.lost), "{report:?}");
    ensure!(report.check().is_err(), "the loss passed the check");
    Ok(())
}

pub(crate) async fn signal_replicas_and_kill_kafka_nodes() -> Result<()> {
    let plan = Plan { events: 3000, faults: 6, rate: 300, seed: seed()? };
    let mut cluster = Cluster::start(3).await?;
    let mut reports = Vec::new();
    if full_size() {
        let few = Plan { events: 1000, faults: 3, ..plan };
        reports.push(faults::kafka(&binary(), &mut cluster, Layout::RolesApart, few).await?);
    }
    // The run that kills Kafka's nodes comes last, so that none has to be waited for.
    reports.push(faults::kafka(&binary(), &mut cluster, Layout::Replicas, plan).await?);
    check(&reports)
}

#[tokio::test]
async fn a_restore_under_load_loses_nothing() -> Result<()> {
    let _turn = shared().await;
    let faults = if full_size() { 3 } else { 2 };
    let plan = Plan { events: 1000, faults, rate: 300, seed: seed()? };
    check(&[faults::restores(&binary(), plan).await?])
}

#[tokio::test]
async fn a_kafka_outage_gives_503_shows_in_status_and_heals() -> Result<()> {
    let _turn = shared().await;
    check(&[faults::kafka_outage(&binary(), Duration::from_secs(12), seed()?).await?])
}

#[tokio::test]
async fn a_log_cut_under_load_loses_nothing_that_kafka_still_holds() -> Result<()> {
    let _turn = shared().await;
    let plan =
        Plan { events: 1000, faults: if full_size() { 3 } else { 1 }, rate: 300, seed: seed()? };
    check(&[faults::kafka_cuts(&binary(), plan).await?])
}
