//! The suite can fail: each fault put into a small Broker is caught by the check that is about it.

mod api;
mod fake;
mod routing;

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::StreamExt;
use futures_util::future::join_all;
use switchyard_conformance::{
    Check, Outcome, PATIENCE, Profile, Target, Verdict, checks, run_checks_until, with_patience,
};
use switchyard_testkit::process::{Installation, shared};
use tokio_util::sync::CancellationToken;

use self::fake::Fake;

/// How long to wait for what a wrong Broker will never do.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
const CONCURRENT_CHECKS: usize = 16;

/// Declares each fault with the check that must catch it, and words that the failure must hold.
macro_rules! faults {
    ($($fault:ident => $check:ident, $evidence:literal;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        enum Fault { $($fault),+ }

        const CATCHES: &[(Fault, &str, &str)] =
            &[$((Fault::$fault, stringify!($check), $evidence)),+];
    };
}

faults! {
    BrokerReadyTooEarly => a_broker_accepts_events_the_moment_it_is_ready, "got 503";
    TriggerReadyTooEarly => an_event_sent_the_moment_a_trigger_is_ready_arrives, "missing";
    ReadyWithoutABroker => a_trigger_is_ready_only_while_its_broker_exists, "Ready too early";
    ReadyWithoutASink => a_triggers_sink_is_resolved_before_it_is_ready, "Ready too early";
    GivesNoReasons => a_false_condition_has_a_reason, "no reason";
    MutableClass => a_brokers_class_is_immutable, "got 200, not a refusal";
    MutableConfig => a_brokers_config_is_immutable, "got 200, not a refusal";
    MutableBroker => a_triggers_broker_is_immutable, "got 200, not a refusal";
    MixesBrokers => a_trigger_hears_only_the_broker_it_names, "unexpected or repeated";
    IgnoresFilters => every_filter_attribute_must_match, "other-region";
    FiltersIgnoreCase => filter_values_match_exactly, "[\"case\"]";
    EmptyValueMatchesAbsence => a_filtered_attribute_must_be_present, "no-zone";
    MergesDeliveries => every_matching_trigger_is_its_own_delivery, "4 requests";
    DeliversTwice => every_trigger_gets_each_event_once, "unexpected or repeated";
    AcceptsAnything => an_invalid_event_gets_400, "got 202, expected 400";
    ChangesAttributes => a_binary_event_keeps_its_attributes, "the attribute type";
    ChangesData => event_data_is_not_modified, "the data of text changed";
    RepeatsContentType => content_type_carries_datacontenttype, "ce-datacontenttype";
    InvitesNoReply => a_delivery_invites_a_reply, "no Prefer: reply";
    DropsReplies => a_reply_meets_every_trigger_including_its_own, "missing 1 [\"answer\"]";
    RoutesA202sBody => the_body_of_a_202_is_not_routed, "[\"in-202\"]";
    DropsRetries => a_delivery_is_retried_as_often_as_asked, "got 1, expected 4";
    RetriesOnly5xx => passing_failures_are_retried, "attempts that got 404";
    RetriesEverything => other_client_errors_are_final, "attempts that got 400";
    FailsUnusual2xx => every_2xx_is_a_success, "299";
    NeverBacksOff => exponential_backoff_doubles, "expected at least";
    NoDeadLetters => the_sink_gets_an_undeliverable_event, "1 requests";
    NeverRetriesTheSink => the_sink_is_retried_by_the_same_policy, "3 requests";
    InheritsTheSink => a_triggers_policy_replaces_the_brokers_entirely, "[\"no-sink\"]";
}

scenarios!(embedded: strict_header_encoding_passes_its_profile);

fn of_profile(profile: Profile) -> impl Iterator<Item = &'static Check> {
    checks::all().filter(move |check| check.profile == profile)
}

fn expect_no_failure(outcomes: &[Outcome]) -> Result<()> {
    let failed = outcomes.iter().filter(|outcome| matches!(outcome.verdict(), Verdict::Failed));
    let failed: Vec<_> = failed.map(|outcome| (outcome.check.name, &outcome.result)).collect();
    ensure!(!outcomes.is_empty() && failed.is_empty(), "{failed:#?}");
    Ok(())
}

async fn expect_caught(fault: Fault, name: &str, evidence: &str) -> Result<()> {
    let check = of_profile(Profile::Specification).find(|check| check.name == name);
    let check = check.with_context(|| format!("no check is named {name}"))?;
    let mut complaint = String::new();
    // On a busy machine the short patience may run out before the check gets to the fault.
    for patience in [SHORT_PATIENCE, PATIENCE] {
        let target = Target::server(Fake::start(Some(fault)).await?);
        let outcome = with_patience(patience, run_checks(&target, [check], 1)).await.remove(0);
        match (outcome.verdict(), outcome.result) {
            (Verdict::Failed, Err(error)) => complaint = format!("{error:#}"),
            _ => bail!("{name} did not catch {fault:?}"),
        }
        if complaint.contains(evidence) {
            return Ok(());
        }
    }
    bail!("{name} failed on {fault:?}, but not with {evidence:?}: {complaint}")
}

#[tokio::test]
async fn each_fault_is_caught_by_its_check() {
    let _turn = shared().await;
    let runs = CATCHES.iter().map(|(fault, name, evidence)| expect_caught(*fault, name, evidence));
    let misses: Vec<_> = join_all(runs).await.into_iter().filter_map(Result::err).collect();
    assert!(misses.is_empty(), "{misses:#?}");
}

/// So the faults are what fails, and the checks ask for nothing that only Switchyard does.
#[tokio::test]
async fn without_a_fault_the_same_broker_passes() -> Result<()> {
    let _turn = shared().await;
    let target = Target::server(Fake::start(None).await?);
    let checks = of_profile(Profile::Specification);
    expect_no_failure(&run_checks(&target, checks, CONCURRENT_CHECKS).await)
}

async fn strict_header_encoding_passes_its_profile(site: &Installation) -> Result<()> {
    let node = site.start(&["--strict-header-encoding"]).await?;
    let checks = of_profile(Profile::HeaderEncoding);
    for outcome in run_checks(node.target(), checks, CONCURRENT_CHECKS).await {
        outcome.result.context(outcome.check.name)?;
    }
    node.terminate().await
}

async fn run_checks(
    target: &Target,
    checks: impl IntoIterator<Item = &'static Check>,
    concurrency: usize,
) -> Vec<Outcome> {
    run_checks_until(target, checks, concurrency, &CancellationToken::new()).collect().await
}
