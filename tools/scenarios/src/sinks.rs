//! What many routes to Kafka topics cost, against one.

use std::fmt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_testkit::process::{Kafka, Kcat};
use switchyard_testkit::topics::{all_ready, creating_sink, source, to, trigger_to};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::Scenario;
use crate::lab::{Choice, Lab, Serve, Server, at_least, mebibytes};
use crate::rounds::{Order, in_rounds, ratio};
use crate::table::{Table, row, show};

const HOSTS: u64 = 997;
const PAUSE: Duration = Duration::from_millis(10);
const EXTRACT: &str = r#"{"measurement": "data.measurement", "partitionkey": "data.tags.host"}"#;

/// With the Broker on each back end (default: both), a KafkaSource reads line-protocol records, and
/// each goes by one Trigger and KafkaSink to one topic, in order per host. The same records go
/// through many routes with a partition each, through one route with as many partitions, and
/// through one with one. Prints medians of the server's connections to Kafka and of its CPU per
/// event, in a burst and at a steady rate, also against either single route. Fails on loss.
#[derive(clap::Args)]
pub(crate) struct Sinks {
    /// The number of routes to compare with one
    #[arg(long, env, default_value_t = 50, value_parser = at_least(2))]
    routes: u64,
    /// Runs of each case
    #[arg(long, env, default_value_t = 1, value_parser = at_least(1))]
    rounds: u64,
    /// Records in the burst, after a tenth as many to warm up
    #[arg(long, env, default_value_t = 60_000, value_parser = at_least(1000))]
    events: u64,
    /// Records per second, at most, at the steady rate
    #[arg(long, env, default_value_t = 5000, value_parser = at_least(100))]
    rate: u64,
    /// Seconds at the steady rate
    #[arg(long, env, default_value_t = 3, value_parser = at_least(1))]
    duration: u64,
}

#[derive(Clone, Copy)]
struct Case {
    routes: u64,
    partitions: u64,
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} x {}", self.routes, self.partitions)
    }
}

struct Measured {
    burst_micros: f64,
    steady_micros: f64,
    connections: f64,
    peak_memory: f64,
}

impl Scenario for Sinks {
    fn needs(&self, _: &Choice) -> Result<Vec<&'static str>> {
        Ok(vec!["kafka", "kcat"])
    }

    async fn run(&self, lab: &Lab) -> Result<()> {
        // A new Kafka is slow at first, which must not flatter the many routes.
        let cases = [(self.routes, 1), (1, self.routes), (1, 1)]
            .map(|(routes, partitions)| Case { routes, partitions });
        let against = format!("/ {}|/ {}", cases[1], cases[2]);
        let headings = format!(
            "|Routes|Partitions each|Connections|Burst, µs|{against}|Steady, µs|{against}|Peak memory"
        );
        let mut table = Table::new("Many routes to topics", &headings);
        for &backend in &lab.choice.backends {
            let measure = async |&case: &Case, _| {
                let work = async |server: Server<'_>| self.measure(&server, case).await;
                lab.serve(backend, Serve::default(), work).await
            };
            let results =
                in_rounds(backend.name(), self.rounds, Order::Fixed, &cases, measure).await?;
            let burst = |case: usize| results[case].median(|it| it.burst_micros);
            let steady = |case: usize| results[case].median(|it| it.steady_micros);
            for (index, case) in cases.iter().enumerate().rev() {
                row!(
                    table,
                    backend.title(),
                    case.routes,
                    case.partitions,
                    results[index].median(|it| it.connections),
                    burst(index),
                    ratio(burst(index), burst(1)),
                    ratio(burst(index), burst(2)),
                    steady(index),
                    ratio(steady(index), steady(1)),
                    ratio(steady(index), steady(2)),
                    show(results[index].median(|it| it.peak_memory), "MiB"),
                );
            }
        }
        print!("{table}");
        Ok(())
    }
}

impl Sinks {
    async fn measure(&self, server: &Server<'_>, case: Case) -> Result<Measured> {
        let (lab, cx) = (server.lab, &server.node.context);
        let kcat = Kcat::on(Kafka::at(lab.kafka()?.bootstrap())?, server.site);
        let reader = source(cx, &kcat, "in", &kcat.topic("in"), to(&cx.broker()));
        let reader = reader.option("format", "influx").option("extract", EXTRACT);
        // The first sink only creates the topic to read.
        let mut objects = vec![cx.broker(), creating_sink(cx, &kcat, "in", 1), reader];
        for route in 0..case.routes {
            let sink = creating_sink(cx, &kcat, &format!("out-{route}"), case.partitions as u32);
            let pattern = if case.routes == 1 { "m*_*".into() } else { format!("m{route}_*") };
            let filters = json!([{ "glob": { "measurement": pattern } }]);
            objects.extend([trigger_to(cx, &sink).filters(filters).option("order", "key"), sink]);
        }
        all_ready(cx, &objects).await?;

        let mut sent = 0;
        let mut cpu_micros_per_record = async |count: u64, per_pause: u64| {
            let before = server.sample()?.cpu_seconds;
            self.feed(lab, &kcat, count, per_pause).await?;
            sent += count;
            let all_arrived = async || {
                let arrived = arrived(lab, &kcat, case).await?;
                if arrived < sent {
                    // Each kcat takes CPU from the server.
                    sleep(10 * PAUSE).await;
                }
                ensure!(arrived >= sent, "{arrived} of {sent} did");
                Ok(())
            };
            server.wait_for("the records to come out", 30 + count / 1000, all_arrived).await?;
            anyhow::Ok((server.sample()?.cpu_seconds - before) * 1e6 / count as f64)
        };
        cpu_micros_per_record(self.events / 10, u64::MAX).await?;
        Ok(Measured {
            burst_micros: cpu_micros_per_record(self.events, u64::MAX).await?,
            steady_micros: cpu_micros_per_record(self.rate * self.duration, self.rate / 100)
                .await?,
            connections: server.node.process.connections_to(&kcat.kafka.bootstrap)? as f64,
            peak_memory: mebibytes(server.sample()?.peak_resident_bytes),
        })
    }

    /// Writes records, and pauses after so many.
    async fn feed(&self, lab: &Lab, kcat: &Kcat<'_>, count: u64, per_pause: u64) -> Result<()> {
        let (pipe, input) = tokio::net::unix::pipe::pipe()?;
        let command = kcat.command("-P", &kcat.topic("in"));
        let producer = lab.site.spawn_reading(command, input.into_blocking_fd()?)?;
        let mut pipe = tokio::io::BufWriter::new(pipe);
        for number in 1..=count {
            let (name, host) = (number % self.routes, number % HOSTS);
            let tags = format!("host=host-{host},pod=web,region=eu-west-1");
            let record = format!("m{name}_usage,{tags} idle=93.5,user=4.25,count={number}i\n");
            pipe.write_all(record.as_bytes()).await?;
            if number % per_pause == 0 {
                pipe.flush().await?;
                sleep(PAUSE).await;
            }
        }
        pipe.flush().await?;
        drop(pipe);
        producer.finish().await?.expect_success().map(drop)
    }
}

/// Asks Kafka, since asking the server would cost it more with more routes.
async fn arrived(lab: &Lab, kcat: &Kcat<'_>, case: Case) -> Result<u64> {
    let mut query = Command::new("kcat");
    query.args(["-Q", "-b", &kcat.kafka.bootstrap]);
    for route in 0..case.routes {
        for partition in 0..case.partitions {
            query.args(["-t", &kcat.topic(&format!("out-{route}:{partition}:-1"))]);
        }
    }
    let ends = lab.site.spawn(query)?.finish().await?.expect_success()?;
    Ok(ends.lines().filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum())
}
