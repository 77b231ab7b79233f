//! `switchyard conformance`: checks any Broker from outside.

mod flags;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_util::StreamExt;
use serde_json::json;
use switchyard_conformance::{
    Check, ClosedPort, Outcome, Profile, Report, Target, Verdict, run_checks_until, with_patience,
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::flags::Args;
use crate::client::output::remark;
use crate::signals::Signals;

const SOME_BROKERS: &str = "/apis/eventing.knative.dev/v1/namespaces/default/brokers";

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let checks = args.checks()?;
    if args.list {
        let list = json!({ "checks": Vec::from_iter(checks.iter().map(|check| check.json())) });
        return args.output.print(&list, |_| Report::listing(&checks));
    }
    // A path that cannot be written must not cost a whole run, nor an old report outlast one.
    for path in [&args.json, &args.junit].into_iter().flatten() {
        write(path, "")?;
    }
    let patience = Duration::from_secs(args.patience);
    let report = args.reach().scope(with_patience(patience, examine(&args, checks))).await?;

    args.output.print(&report.json(), |_| report.table())?;
    if let Some(path) = &args.json {
        write(path, &format!("{:#}\n", report.json()))?;
    }
    if let Some(path) = &args.junit {
        write(path, &report.junit()?)?;
    }
    report.failure().map_or(Ok(()), |why| bail!(why))
}

async fn examine(args: &Args, checks: Vec<&'static Check>) -> anyhow::Result<Report> {
    ClosedPort::reserve().context("no subscriber can start (see --subscriber-listen)")?;
    let target = args.target().await?;
    let brokers = target.fetch(SOME_BROKERS).await.and_then(|list| list.expect_success());
    brokers.with_context(|| format!("cannot list Brokers at {}", target.url))?;

    let (started, stop) = (Instant::now(), CancellationToken::new());
    let work = async {
        let outcomes = run_all(&target, checks, args.concurrency.into(), &stop).await;
        if let Err(error) = target.remove_test_kinds().await {
            remark(format_args!("warning: the test kinds are left behind: {error:#}"));
        }
        outcomes
    };
    let mut signals = Signals::listen()?;
    let second_signal = async {
        signals.next().await;
        remark("Cleaning up. Interrupt again to leave at once.");
        stop.cancel();
        signals.next().await;
    };
    let outcomes = tokio::select! {
        biased;
        () = second_signal => bail!("stopped before cleaning up: delete the namespaces named check-*"),
        outcomes = work => outcomes?,
    };
    let mut report = Report::new(&target, outcomes, started.elapsed());
    (report.strict, report.interrupted) = (args.strict, stop.is_cancelled());
    Ok(report)
}

async fn run_all(
    target: &Target,
    checks: Vec<&'static Check>,
    concurrency: usize,
    stop: &CancellationToken,
) -> anyhow::Result<Vec<Outcome>> {
    if checks.iter().any(|c| matches!(c.profile, Profile::Conventions | Profile::Extensions)) {
        target.install_test_kinds().await.context("cannot install the CRDs that checks use")?;
    }
    let total = checks.len();
    let outcomes = run_checks_until(target, checks, concurrency, stop).enumerate();
    let outcomes = outcomes.map(|(index, outcome)| {
        let mark = match outcome.verdict() {
            Verdict::Passed => "ok",
            Verdict::Failed => "failed",
            Verdict::NotApplicable => "n/a",
        };
        remark(format_args!("[{}/{total}] {mark} {}", index + 1, outcome.check.name));
        if let Some(error) = &outcome.left_behind {
            remark(format_args!("warning: objects are left in {}: {error:#}", outcome.namespace));
        }
        outcome
    });
    Ok(outcomes.collect().await)
}

fn write(path: &Path, content: &str) -> anyhow::Result<()> {
    std::fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}
