//! Finds the highest rate that a Broker sustains, by runs at one rate after another.

use std::time::Duration;

use anyhow::Result;

use crate::plan::{Load, MAX_RATE, Plan};
use crate::report::Report;
use crate::trials::{Search, Trial};

const MAX_TRIALS: usize = 14;
/// The search ends when a rate has failed that is at most this part above one that passed.
const PRECISION: u64 = 20;
/// A trial is cut short at this many times the limit on p99, and no sooner than at a second.
const HOPELESS: u32 = 10;

/// Gives the report of the highest rate that had no error and a p99 within `max_p99`. A Broker may
/// refuse what it cannot take but not lose it, so a loss ends the search and voids it.
pub async fn find_rate(
    plan: &Plan,
    first_rate: u64,
    max_p99: Duration,
    run: impl AsyncFn(Plan) -> Result<Report>,
    on_trial: impl Fn(&Trial),
) -> Result<Report> {
    let hopeless_p99 = Some(max_p99.saturating_mul(HOPELESS).max(Duration::from_secs(1)));
    let max_p99_millis = max_p99.as_secs_f64() * 1e3;
    let mut search = Search { sustained_rate: None, max_p99_millis, trials: Vec::new() };
    let (mut rate, mut failed, mut best) = (first_rate, None, None);
    let mut report = loop {
        let load = Load::ConstantRate { per_second: rate };
        let report = run(Plan { load, hopeless_p99, ..plan.clone() }).await?;
        let trial = Trial::judge(rate, &report, max_p99_millis);
        on_trial(&trial);
        let passed = trial.failure.is_none();
        search.trials.push(trial);
        if report.counts.lost > 0 {
            search.sustained_rate = None;
            break report;
        }
        *(if passed { &mut search.sustained_rate } else { &mut failed }) = Some(rate);
        let kept = best.take().filter(|_| !passed).unwrap_or(report);
        match next_rate(search.sustained_rate, failed) {
            Some(next) if search.trials.len() < MAX_TRIALS => rate = next,
            _ => break kept,
        }
        best = search.sustained_rate.and(Some(kept));
    };
    if search.sustained_rate.is_none() {
        let why = search.trials.last().and_then(|trial| trial.failure.as_deref());
        report.void = why.map(|why| format!("at {rate} events/s: {why}"));
    }
    Ok(Report { search: Some(search), ..report })
}

/// Doubles or halves until one rate has passed and one has failed, and then bisects.
fn next_rate(passed: Option<u64>, failed: Option<u64>) -> Option<u64> {
    match (passed, failed) {
        (Some(low), None) => (low < MAX_RATE).then(|| MAX_RATE.min(low * 2)),
        (None, Some(high)) => (high > 1).then_some(high / 2),
        (Some(low), Some(high)) => {
            (high - low > (low / PRECISION).max(1)).then(|| low.midpoint(high))
        }
        (None, None) => None,
    }
}

impl Trial {
    fn judge(rate: u64, report: &Report, max_p99_millis: f64) -> Self {
        let p99_millis = report.delivery_millis.or(report.accept_millis).map(|it| it.p99);
        let is_quick = p99_millis.is_some_and(|p99| p99 <= max_p99_millis);
        let slow = (!is_quick).then(|| format!("p99 is not within {max_p99_millis} ms"));
        let failure = report.void.clone().or(slow);
        Self { rate, events_per_second: report.events_per_second, p99_millis, failure }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_just_below_any_capacity() {
        for capacity in [0, 1, 7, 2_999, 3_000, 47_000, 700_000] {
            let (mut passed, mut failed, mut trials) = (None, None, 0);
            let mut next = Some(3_000);
            while let Some(rate) = next {
                *(if rate <= capacity { &mut passed } else { &mut failed }) = Some(rate);
                (next, trials) = (next_rate(passed, failed), trials + 1);
            }
            let found = passed.unwrap_or(0);
            assert!(found <= capacity && capacity <= found + found / PRECISION, "{capacity}");
            assert!(trials <= MAX_TRIALS, "{capacity} took {trials} trials");
        }
        assert_eq!(next_rate(Some(MAX_RATE), None), None);
    }
}
