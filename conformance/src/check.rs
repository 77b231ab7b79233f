//! Named checks, and running them side by side.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use crate::{Context, Target};

/// Who asks for the behaviour that a check looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// The Knative Eventing and CloudEvents specifications.
    Specification,
    /// Knative's own Brokers, beyond the specifications.
    Conventions,
    /// Switchyard, beyond Knative or where Knative's Brokers disagree.
    Extensions,
}

pub struct Check {
    pub name: &'static str,
    pub profile: Profile,
    pub run: for<'a> fn(&'a Context) -> LocalBoxFuture<'a, Result<()>>,
}

pub struct Outcome {
    pub check: &'static Check,
    /// Where the check ran, for finding it in a log.
    pub namespace: String,
    pub elapsed: Duration,
    pub result: Result<()>,
}

/// Runs each check in a fresh namespace, `concurrency` at a time, and removes what it made.
pub async fn run_checks(
    target: &Target,
    checks: impl IntoIterator<Item = &'static Check>,
    concurrency: usize,
) -> Vec<Outcome> {
    let runs = stream::iter(checks).map(|check| run_check(target, check));
    runs.buffer_unordered(concurrency).collect().await
}

async fn run_check(target: &Target, check: &'static Check) -> Outcome {
    let context = Context::fresh(target.clone());
    let started = Instant::now();
    let result = (check.run)(&context).await;
    let result = result.and(context.clean_up().await);
    Outcome { check, namespace: context.namespace, elapsed: started.elapsed(), result }
}
