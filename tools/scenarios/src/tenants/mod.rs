//! What two hostile tenants do to the latency of a third.

mod neighbours;

use std::process::Command;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use switchyard_bench::Report;
use switchyard_conformance::{Context, Resource, Subscriber};
use switchyard_testkit::process::{Backend, Process};

pub(crate) use self::neighbours::{NEIGHBOURS, run_neighbours};
use crate::Scenario;
use crate::lab::{Lab, Serve, Server, at_least};
use crate::rounds::{Order, cores, in_rounds, p50, p99, ratio};
use crate::table::{Table, row};

const CASES: [&str; 2] = ["alone", "beside"];

/// On each back end (default: embedded), times one tenant's events from send to delivery: alone,
/// and while a second sends ten times its quota and a third holds connections that are idle or drip
/// their head or body. The bound is twice the p99 alone. Prints medians. Needs chrt.
#[derive(clap::Args)]
pub(crate) struct Tenants {
    /// Runs of each case, in turn
    #[arg(long, env, default_value_t = 3, value_parser = at_least(1))]
    rounds: u64,
    /// The measured tenant's events per second
    #[arg(long, env, default_value_t = 500, value_parser = at_least(1))]
    rate: u64,
    /// The second tenant's events per second
    #[arg(long, env, default_value_t = 100, value_parser = at_least(1))]
    quota: u64,
    /// The third tenant's connections
    #[arg(long, env, default_value_t = 1000, value_parser = at_least(0))]
    held: u64,
    /// Measured seconds of each run
    #[arg(long, env, default_value_t = 8, value_parser = at_least(1))]
    duration: u64,
    /// Seconds before those
    #[arg(long, env, default_value_t = 2, value_parser = at_least(0))]
    warm_up: u64,
}

struct Measured {
    report: Report,
    /// The second tenant's events per second.
    accepted: f64,
    refused: f64,
    sockets: f64,
}

impl Scenario for Tenants {
    const BACKENDS: &[Backend] = &[Backend::Embedded];

    async fn run(&self, lab: &Lab) -> Result<()> {
        let mut table = Table::new(
            "A tenant beside hostile ones",
            "||p50, ms|p99, ms|Against alone|Within|Accepted/s|Refused/s|Sockets|Cores",
        );
        for &backend in &lab.choice.backends {
            let work = async |server: Server<'_>| {
                let (loud, subscriber) =
                    (Context::new(server.node.target().clone(), "loud"), Subscriber::accepting()?);
                let namespace = Resource::new("v1", "Namespace", "", "loud");
                loud.apply(&namespace.option("rate-limit", &self.quota.to_string())).await?;
                loud.route(&subscriber).await?;
                loud.ready(&Resource::broker("slow", "default")).await?;
                let measure = async |&case: &&str, _| {
                    let _neighbours = match case {
                        "beside" => Some(self.start_neighbours(&server).await?),
                        _ => None,
                    };
                    self.measure(&server, &loud).await
                };
                in_rounds(backend.name(), self.rounds, Order::Fixed, &CASES, measure).await
            };
            let results = lab.serve(backend, Serve::default(), work).await?;
            let tail = |it: &Measured| p99(&it.report);
            for (case, rounds) in CASES.into_iter().zip(&results) {
                let times = ratio(rounds.median(tail), results[0].median(tail));
                row!(
                    table,
                    backend.title(),
                    case,
                    rounds.median(|it| p50(&it.report)),
                    rounds.median(tail),
                    times,
                    times.filter(|_| case == "beside").map(|times| times <= 2.0),
                    rounds.median(|it| it.accepted),
                    rounds.median(|it| it.refused),
                    rounds.median(|it| it.sockets),
                    rounds.median(|it| cores(&it.report)),
                );
            }
        }
        print!("{table}");
        Ok(())
    }
}

impl Tenants {
    async fn start_neighbours(&self, server: &Server<'_>) -> Result<Process> {
        let (_, port) = server.node.ingress_url()?.rsplit_once(':').context("no port")?;
        // Real neighbours have their own machines. Here they would take the cores from all the rest.
        let mut command = Command::new("chrt");
        command.args(["--idle", "0"]).arg(std::env::current_exe()?);
        command.args([NEIGHBOURS, port, &self.quota.to_string(), &self.held.to_string()]);
        let neighbours = server.lab.site.spawn(command)?;
        let all_held = async || {
            let sockets = server.node.process.sockets()?.len() as u64;
            ensure!(sockets >= self.held, "it has {sockets}. {}", neighbours.stderr());
            ensure!(neighbours.stdout().contains("sending"), "{}", neighbours.stderr());
            Ok(())
        };
        server.wait_for("the server to hold the neighbours' connections", 20, all_held).await?;
        Ok(neighbours)
    }

    async fn measure(&self, server: &Server<'_>, loud: &Context) -> Result<Measured> {
        let Self { rate, warm_up, duration, .. } = *self;
        let counts = async || {
            let (metrics, loud) = (loud.target.metrics().await?, ("namespace", "loud"));
            let over_quota = [loud, ("outcome", "over_quota")];
            let accepted = metrics.sum("switchyard_events_produced_total", &[loud]);
            let refused = metrics.sum("switchyard_events_refused_total", &over_quota);
            anyhow::Ok((accepted as f64, refused as f64))
        };
        let (before, start) = (counts().await?, Instant::now());
        let load = format!("-n quiet --rate {rate} --warm-up {warm_up} --duration {duration}");
        let report = server.bench(&load).await?;
        let (after, seconds) = (counts().await?, start.elapsed().as_secs_f64());
        Ok(Measured {
            report,
            accepted: (after.0 - before.0) / seconds,
            refused: (after.1 - before.1) / seconds,
            sockets: server.node.process.sockets()?.len() as f64,
        })
    }
}
