//! The tests that need the whole machine. Tests start in the order of their names, and each of
//! these waits for all others to end, so keeping them together makes that one wait.

use anyhow::Result;
use switchyard_testkit::process::exclusive;

use crate::delivery::isolation::a_healthy_trigger_gets_everything_beside_350_broken_ones;
use crate::delivery::pacing::max_in_flight_is_reached_and_never_passed;
use crate::recovery::faults;
use crate::recovery::replicas::a_rolling_restart_under_load_loses_and_repeats_nothing;

scenarios!(both, alone:
    a_healthy_trigger_gets_everything_beside_350_broken_ones,
    max_in_flight_is_reached_and_never_passed,
);
scenarios!(kafka, alone: a_rolling_restart_under_load_loses_and_repeats_nothing);

#[tokio::test]
async fn a_power_cut_is_seen_to_lose_events_if_syncs_are_ignored() -> Result<()> {
    let _machine = exclusive().await;
    faults::cut_the_power_with_syncs_ignored().await
}

#[tokio::test]
async fn replicas_lose_nothing_to_signals_or_dying_kafka_nodes() -> Result<()> {
    let _machine = exclusive().await;
    faults::signal_replicas_and_kill_kafka_nodes().await
}

/// Its load goes on while it waits for a backlog to drain, so on a busy machine it takes minutes.
#[tokio::test]
async fn the_embedded_log_loses_nothing_to_crashes_or_its_disk() -> Result<()> {
    let _machine = exclusive().await;
    faults::crash_the_embedded_log_and_break_its_disk().await
}
