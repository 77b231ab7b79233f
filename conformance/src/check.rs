//! Named checks, and running them side by side.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::{LocalBoxFuture, ready};
use futures_util::{Stream, StreamExt, stream};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{Context, NotApplicable, Profile, Requirement, Target};

pub struct Check {
    pub name: &'static str,
    pub profile: Profile,
    pub requirement: Requirement,
    pub run: for<'a> fn(&'a Context) -> LocalBoxFuture<'a, Result<()>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed,
    NotApplicable,
}

pub struct Outcome {
    pub check: &'static Check,
    /// Where the check ran, for finding it in a log.
    pub namespace: String,
    pub elapsed: Duration,
    pub result: Result<()>,
    /// Why the check's objects could not all be removed.
    pub left_behind: Option<anyhow::Error>,
}

impl Outcome {
    pub fn verdict(&self) -> Verdict {
        match &self.result {
            Ok(()) => Verdict::Passed,
            Err(error) if error.is::<NotApplicable>() => Verdict::NotApplicable,
            Err(_) => Verdict::Failed,
        }
    }
}

/// Runs each check in a fresh namespace, `concurrency` at a time, and removes what it made.
/// After `stop` none begins, and those under way only clean up.
pub fn run_checks_until(
    target: &Target,
    checks: impl IntoIterator<Item = &'static Check>,
    concurrency: usize,
    stop: &CancellationToken,
) -> impl Stream<Item = Outcome> {
    let wanted = stream::iter(checks).take_while(|_| ready(!stop.is_cancelled()));
    wanted.map(|check| run_check(target, check, stop)).buffer_unordered(concurrency)
}

async fn run_check(target: &Target, check: &'static Check, stop: &CancellationToken) -> Outcome {
    let context = Context::fresh(target.clone());
    let started = Instant::now();
    let result = stop.run_until_cancelled((check.run)(&context)).await;
    let result = result.unwrap_or_else(|| Err(NotApplicable("the run was interrupted").into()));
    let elapsed = started.elapsed();
    let left_behind = context.clean_up().await.err();
    Outcome { check, namespace: context.namespace, elapsed, result, left_behind }
}
