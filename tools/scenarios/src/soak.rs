//! The server's memory under a long, steady, mixed load.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use switchyard_bench::{Counts, Report, plot};
use switchyard_testkit::process::Backend;
use tokio::time::{Instant, sleep};

use crate::Scenario;
use crate::lab::{Finished, Lab, Serve, Server, at_least, mebibytes};
use crate::rounds::{Rounds, percent_above};
use crate::table::{Table, row, show, signed};

const ALLOWED_GROWTH_PERCENT: f64 = 5.0;
const SAMPLES: u64 = 360;
const LOADS: [(&str, &str); 5] = [
    ("small", "--rate 200 --triggers 100"),
    ("large", "--rate 10 --size 20KB"),
    ("batches", "--rate 500 --batch 50"),
    ("ordered", "--rate 50 --keys 100 --ordered"),
    ("fan-out", "--rate 10 --fan-out 10 --subscriber-delay 50ms"),
];
const VISITOR: (&str, &str) =
    ("visitor", "--rate 20 --triggers 20 --failing 1 --failing-status 400");
const VISIT_SECONDS: u64 = 20;

/// Runs a server on each back end (default: both), side by side. Each gets small events over 100
/// Triggers, large ones, batches, ordered keys, and a fan-out to slow subscribers, while one more
/// Broker comes and goes with 20 Triggers and one that dead-letters. The load is light and nothing
/// is timed, so other work can share the machine.
///
/// Memory is flat if its median in the last third is at most 5% above that in the middle third.
/// The exit status is 1 if it is not, or if any event was refused or lost.
#[derive(clap::Args)]
pub(crate) struct Soak {
    /// Seconds of load
    #[arg(long, env, default_value_t = 1800, value_parser = at_least(10))]
    duration: u64,
    /// A folder to keep the table in, with the plot soak.svg, the samples and the reports
    #[arg(long, env)]
    out: Option<PathBuf>,
}

struct Soaked {
    /// Seconds since the start, and resident MiB.
    memory: Rounds<(u64, f64)>,
    peak: f64,
    reports: Vec<Report>,
    failures: Vec<String>,
}

impl Scenario for Soak {
    async fn run(&self, lab: &Lab) -> Result<()> {
        self.out.iter().try_for_each(fs::create_dir_all)?;
        eprintln!("soaking for {} s", self.duration);
        let soak = async |&backend: &Backend| {
            let work = async |server: Server<'_>| self.soak(&server).await;
            (backend, lab.serve(backend, Serve::default(), work).await)
        };
        let minutes = show(self.duration as f64 / 60.0, "minutes");
        let mut table = Table::new(
            &format!("Resident memory over {minutes}, in MiB"),
            "|Events|Errors|Lost|Duplicates|First third|Middle third|Last third|Peak|Growth|MiB per hour|Flat",
        );
        let (mut finished, mut failures) = (Vec::new(), String::new());
        for (backend, outcome) in join_all(lab.choice.backends.iter().map(soak)).await {
            let mut fail = |why: &str| failures += &format!("\n  on {}, {why}", backend.name());
            match outcome {
                Ok(mut soaked) => {
                    self.judge(&mut table, backend, &mut soaked);
                    soaked.failures.iter().for_each(|why| fail(why));
                    finished.push((backend, soaked));
                }
                Err(error) => fail(&format!("the soak did not finish: {error:#}")),
            }
        }
        print!("{table}");
        self.keep(&table, &finished)?;
        ensure!(failures.is_empty(), "the soak failed:{failures}");
        Ok(())
    }
}

impl Soak {
    async fn soak(&self, server: &Server<'_>) -> Result<Soaked> {
        let load = async |(name, flags): (&'static str, &str), seconds: u64| {
            // The long drain outlasts a stall of the whole machine.
            let flags = format!("--no-timing --warm-up 0 --duration {seconds} --drain 300 {flags}");
            let bench = server.lab.site.spawn(server.bench_command(&flags))?;
            anyhow::Ok((name, Finished::wait(bench).await?))
        };
        let (start, step) = (Instant::now(), self.duration.div_ceil(SAMPLES));
        let now = || start.elapsed().as_secs();
        let next_step = || sleep(Duration::from_secs(step - now() % step));
        let visitors = async {
            let mut visits = Vec::new();
            while now() < self.duration {
                visits.push(load(VISITOR, self.duration.min(VISIT_SECONDS)).await?);
                next_step().await;
            }
            Ok(visits)
        };
        let samples = async {
            let mut memory = Vec::new();
            while now() < self.duration {
                memory.push((now(), mebibytes(server.sample()?.resident_bytes)));
                next_step().await;
            }
            Ok(Rounds(memory))
        };
        let steady = try_join_all(LOADS.map(|steady| load(steady, self.duration)));
        let (steady, visits, memory) = tokio::try_join!(steady, visitors, samples)?;
        let runs = || visits.iter().chain(&steady);
        let failure =
            |(name, run): &(&str, Finished)| Some(format!("{name}: {}", run.void.as_ref()?));
        // A void run's counts belong in the totals too. One that could not start has no report.
        let reported = runs().filter(|(_, run)| run.void.is_none() || !run.json.is_empty());
        Ok(Soaked {
            memory,
            peak: mebibytes(server.sample()?.peak_resident_bytes),
            reports: reported
                .map(|(_, run)| serde_json::from_str(&run.json))
                .collect::<Result<_, _>>()?,
            failures: runs().filter_map(failure).collect(),
        })
    }

    /// Adds a back end's row, and a failure if its memory is not flat.
    fn judge(&self, table: &mut Table, backend: Backend, soaked: &mut Soaked) {
        let [first, middle, last] = [0, 1, 2].map(|third| {
            let is_in_third = |second: u64| 3 * second / self.duration == third;
            soaked.memory.median(|&(second, memory)| is_in_third(second).then_some(memory))
        });
        let growth = percent_above(last, middle);
        let thirds_per_hour = 3.0 * 3600.0 / self.duration as f64;
        let hourly = last.zip(middle).map(|(last, middle)| (last - middle) * thirds_per_hour);
        let is_flat = growth.is_some_and(|percent| percent <= ALLOWED_GROWTH_PERCENT);
        if !is_flat {
            soaked.failures.push(format!("memory grew by {}%", show(growth, "")));
        }
        let total = |count: fn(Counts) -> u64| {
            soaked.reports.iter().map(|it| count(it.counts)).sum::<u64>()
        };
        row!(
            table,
            backend.title(),
            total(|counts| counts.accepted),
            total(|counts| counts.errors),
            total(|counts| counts.lost),
            total(|counts| counts.duplicates),
            first,
            middle,
            last,
            soaked.peak,
            signed(growth, "%"),
            signed(hourly, ""),
            is_flat,
        );
    }

    fn keep(&self, table: &Table, finished: &[(Backend, Soaked)]) -> Result<()> {
        let Some(out) = &self.out else { return Ok(()) };
        let mut lines = Vec::new();
        for (backend, Soaked { memory, reports, .. }) in finished {
            let file = |extension| out.join(format!("soak.{}.{extension}", backend.name()));
            let rows = memory.0.iter().map(|(second, memory)| format!("{second}\t{memory:.3}\n"));
            fs::write(file("tsv"), rows.collect::<String>())?;
            fs::write(file("json"), serde_json::to_string_pretty(reports)?)?;
            let points = memory.0.iter().map(|&(second, memory)| (second as f64 / 60.0, memory));
            lines.push((backend.title(), points.collect()));
        }
        let title = "Resident memory under a steady mixed load, in MiB";
        fs::write(out.join("soak.svg"), plot::over_minutes(title, &lines)?)?;
        Ok(fs::write(out.join("soak.md"), table.to_string())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(last_third: f64) -> (String, Vec<String>) {
        // Neither the start nor one spike decides.
        let memory = [10.0, 20.0, 30.0, 100.0, 900.0, 100.0, last_third, 1.0, last_third];
        let memory = Rounds((0..).step_by(200).zip(memory).collect());
        let mut soaked = Soaked { memory, peak: 900.0, reports: vec![], failures: vec![] };
        let mut table = Table::new("", &"|".repeat(11));
        Soak { duration: 1800, out: None }.judge(&mut table, Backend::Kafka, &mut soaked);
        (table.to_string().replace(' ', ""), soaked.failures)
    }

    #[test]
    fn memory_is_flat_up_to_five_percent_above_the_middle_third() {
        let (row, failures) = judge(105.0);
        assert!(row.ends_with("|20|100|105|900|+5.0%|+30.0|yes|\n"), "{row}");
        assert!(failures.is_empty());
        assert_eq!(judge(106.0).1, ["memory grew by 6%"]);
    }
}
