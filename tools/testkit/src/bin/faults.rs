//! The long form of the fault suite; `scripts/faults` builds and runs it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;
use switchyard_testkit::faults::{self, Cluster, Layout, Plan, Report};
use switchyard_testkit::process::on_interrupt;

/// Percent of the events and faults for each layout on Kafka, where both cost more time.
const KAFKA_PERCENT: u64 = 15;
const KAFKA_RATE: u32 = 2500;
/// Each of the three kinds of log cut, twice.
const CUTS: Plan = Plan { events: 20_000, faults: 6, rate: 1000, seed: 0 };
/// Each of the three kinds of restore, three times.
const RESTORES: Plan = Plan { events: 30_000, faults: 9, rate: 1000, seed: 0 };
const EMBEDDED_RATE: u32 = 12_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Embedded,
    Outages,
    Replicas,
    Roles,
    Cuts,
    Restores,
}

/// Sends events through real processes while breaking them, and checks that none is lost.
#[derive(Parser)]
#[command(name = "scripts/faults", bin_name = "scripts/faults")]
struct Options {
    /// The switchyard binary
    #[arg(long, env = "SWITCHYARD_BIN")]
    binary: PathBuf,
    /// The least number of accepted events, over all parts
    #[arg(long, default_value_t = 1_000_000)]
    events: u32,
    /// Faults over all parts, besides the two outages, the log cuts and the restores
    #[arg(long, default_value_t = 100)]
    faults: u16,
    /// Decides the faults, their order and their victims [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How long Kafka stays silent in its outage
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    silence: u16,
    /// Run only these parts, each with its usual share
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "embedded,outages,replicas,roles,cuts,restores"
    )]
    only: Vec<Part>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run_and_report(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run_and_report(options: Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("seed {seed}");
    let mut reports = Vec::new();
    // Dropping the run kills every process that it started.
    let outcome = on_interrupt()?.run_until_cancelled(run(&options, seed, &mut reports)).await;
    let outcome = outcome.context("interrupted")?;
    println!("\n{}", faults::table(&reports));
    let checks = reports.iter().map(Report::check).chain([outcome]);
    let failures: Vec<_> = checks.filter_map(Result::err).map(|e| format!("{e:#}")).collect();
    if !failures.is_empty() {
        bail!("{}", failures.join("\n"));
    }
    Ok(())
}

async fn run(options: &Options, seed: u64, reports: &mut Vec<Report>) -> Result<()> {
    let binary = std::path::absolute(&options.binary)?;
    let wanted = |part| options.only.contains(&part);
    let plan = |percent: u64, rate, part: Part| Plan {
        events: (u64::from(options.events) * percent).div_ceil(100),
        faults: (u64::from(options.faults) * percent).div_ceil(100) as usize,
        rate,
        seed: seed.wrapping_add(part as u64),
    };

    // An outage is mostly waiting, so it shares the machine with the embedded log.
    let embedded = async {
        let plan = plan(100 - 2 * KAFKA_PERCENT, EMBEDDED_RATE, Part::Embedded);
        run_if(wanted(Part::Embedded), faults::embedded(&binary, plan)).await
    };
    let silence = Duration::from_secs(options.silence.into());
    let outages = run_if(wanted(Part::Outages), faults::kafka_outage(&binary, silence, seed));
    let (embedded, outages) = tokio::join!(embedded, outages);
    reports.extend(embedded?);
    reports.extend(outages?);

    if wanted(Part::Replicas) || wanted(Part::Roles) {
        let mut cluster = Cluster::start(3).await?;
        for (part, layout) in
            [(Part::Replicas, Layout::Replicas), (Part::Roles, Layout::RolesApart)]
        {
            let plan = plan(KAFKA_PERCENT, KAFKA_RATE, part);
            let run = faults::kafka(&binary, &mut cluster, layout, plan);
            reports.extend(run_if(wanted(part), run).await?);
        }
    }
    let cuts = faults::kafka_cuts(&binary, Plan { seed, ..CUTS });
    reports.extend(run_if(wanted(Part::Cuts), cuts).await?);
    let restores = faults::restores(&binary, Plan { seed, ..RESTORES });
    reports.extend(run_if(wanted(Part::Restores), restores).await?);
    Ok(())
}

async fn run_if(wanted: bool, run: impl Future<Output = Result<Report>>) -> Result<Option<Report>> {
    if !wanted {
        return Ok(None);
    }
    let report = run.await?;
    eprintln!("{}: finished in {} s", report.name, report.elapsed.as_secs());
    Ok(Some(report))
}
