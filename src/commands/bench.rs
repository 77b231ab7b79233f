//! `switchyard bench`: measure a Broker.

mod backlog;
mod fixture;
mod neighbours;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use futures_util::future::OptionFuture;
use http::Uri;
use switchyard_bench::{Load, Neighbours, Plan, Report, Routing};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::fixture::{Fixture, trigger_specs};
use crate::client::ClientArgs;
use crate::client::output::remark;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Send to this Broker, whose Triggers deliver to --listen. Without it, a Broker and Triggers
    /// are made through --server, and deleted afterwards.
    #[arg(long, env = "SWITCHYARD_URL", requires = "listen")]
    url: Option<Uri>,
    /// Where the subscriber listens [default: a free port on loopback].
    #[arg(long, env = "SWITCHYARD_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// How the server reaches the subscriber [default: from --listen].
    #[arg(long, env = "SWITCHYARD_SUBSCRIBER_URL", value_name = "URL", conflicts_with = "url")]
    subscriber_url: Option<url::Url>,
    /// Events per second. Latency counts from when each event was due.
    #[arg(long, env = "SWITCHYARD_RATE", default_value_t = 3000)]
    rate: u64,
    /// Instead of a constant rate, send as fast as this many connections can.
    #[arg(long, env = "SWITCHYARD_CONNECTIONS", conflicts_with = "rate")]
    connections: Option<u64>,
    /// With --connections, how many events may be sent and not yet delivered.
    #[arg(long, env = "SWITCHYARD_WINDOW", default_value_t = 4096)]
    window: u64,
    /// The data in each event, such as 100 or 20KB.
    #[arg(long, env = "SWITCHYARD_SIZE", default_value = "100")]
    size: ByteSize,
    /// Triggers of which one matches each event. Events take the types dev.switchyard.bench.0,
    /// .1 and so on in turn.
    #[arg(long, env = "SWITCHYARD_TRIGGERS", default_value_t = 1)]
    triggers: u64,
    /// Copies of each Trigger, and so deliveries of each event. With --url, each copy must
    /// deliver to a path of its own.
    #[arg(long, env = "SWITCHYARD_FAN_OUT", default_value_t = 1)]
    fan_out: u64,
    /// How long to send before measuring.
    #[arg(long, env = "SWITCHYARD_WARM_UP", default_value = "2s", value_parser = duration)]
    warm_up: Duration,
    /// How long to measure.
    #[arg(long, env = "SWITCHYARD_DURATION", default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// How long to wait afterwards before an undelivered event counts as lost.
    #[arg(long, env = "SWITCHYARD_DRAIN", default_value = "30s", value_parser = duration)]
    drain: Duration,
    /// Measure the CPU and memory of this process and its children (Linux). Repeatable.
    #[arg(long, env = "SWITCHYARD_PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Instead of a steady load, send this many events to a subscriber that hangs, wait for a line
    /// on standard input, heal it and time the drain. With a list, wait at each size.
    #[arg(long, env = "SWITCHYARD_BACKLOG", value_name = "EVENTS", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["rate", "connections", "triggers", "fan_out", "warm_up", "duration", "pid"])]
    backlog: Vec<u64>,
    #[command(flatten)]
    neighbours: neighbours::Args,
    #[command(flatten)]
    client: ClientArgs,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let plan = args.plan()?;
    plan.check()?;
    let address = args.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    match &args.url {
        Some(url) => measure(&args, plan, url.clone(), listener, None, None).await,
        None => run_on_own_broker(&args, plan, listener).await,
    }
}

async fn run_on_own_broker(args: &Args, plan: Plan, listener: TcpListener) -> anyhow::Result<()> {
    let subscriber = args.subscriber(listener.local_addr()?)?;
    let neighbours = args.neighbours.bind(listener.local_addr()?.ip())?;
    let interrupted = on_interrupt()?;
    let mut fixture = Fixture::new(&args.client);
    let measured = async {
        let specs = trigger_specs(plan.routing, &subscriber, neighbours.as_ref());
        let first_applied = fixture.create(specs, &interrupted).await?;
        let run = async {
            let (url, ca_certs) = fixture.ready().await?;
            let plan = Plan { authorities: ca_certs.or(plan.authorities), ..plan };
            let ready_seconds = Some(first_applied.elapsed().as_secs_f64());
            measure(args, plan, url, listener, neighbours.as_ref(), ready_seconds).await
        };
        interrupted.run_until_cancelled(run).await.context("interrupted")?
    }
    .await;
    match (measured, fixture.delete().await) {
        (Err(error), Err(leftover)) => {
            remark(format!("warning: {leftover:#}"));
            Err(error)
        }
        (measured, deleted) => measured.and(deleted),
    }
}

async fn measure(
    args: &Args,
    plan: Plan,
    url: Uri,
    listener: TcpListener,
    neighbours: Option<&Neighbours>,
    ready_seconds: Option<f64>,
) -> anyhow::Result<()> {
    if !args.backlog.is_empty() {
        return backlog::run(args, &plan, &url, listener).await;
    }
    let report = tokio::select! {
        report = switchyard_bench::run(plan, url, listener) => report?,
        Some(Err(error)) = OptionFuture::from(neighbours.map(Neighbours::serve)) => return Err(error),
    };
    let neighbour_requests = neighbours.map(Neighbours::requests);
    conclude(args, &Report { ready_seconds, neighbour_requests, ..report })
}

fn conclude(args: &Args, report: &Report) -> anyhow::Result<()> {
    args.client.output.print(&serde_json::to_value(report)?, |_| report.to_string())?;
    match report.failure() {
        Some(failure) => bail!("the run is void: {failure}"),
        None => Ok(()),
    }
}

/// The first signal asks for a tidy end; a second does not wait for it.
fn on_interrupt() -> anyhow::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let token = CancellationToken::new();
    let interrupted = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if interrupted.is_cancelled() {
                std::process::exit(1);
            }
            interrupted.cancel();
        }
    });
    Ok(token)
}

impl Args {
    fn plan(&self) -> anyhow::Result<Plan> {
        Ok(Plan {
            load: match self.connections {
                Some(connections) => Load::ClosedLoop { connections, window: self.window },
                None => Load::ConstantRate { per_second: self.rate },
            },
            routing: Routing {
                types: self.triggers,
                fan_out: self.fan_out,
                check_paths: self.url.is_none(),
            },
            data_bytes: usize::try_from(self.size.as_u64()).unwrap_or(usize::MAX),
            warm_up: self.warm_up,
            duration: self.duration,
            drain: self.drain,
            pids: self.pid.clone(),
            authorities: self.client.connection.authorities()?,
        })
    }

    /// The subscriber's URL, with no slash at the end.
    fn subscriber(&self, bound: SocketAddr) -> anyhow::Result<String> {
        let Some(url) = &self.subscriber_url else {
            ensure!(!bound.ip().is_unspecified(), "--listen {bound} needs --subscriber-url");
            return Ok(format!("http://{bound}"));
        };
        ensure!(url.path() == "/" && url.query().is_none(), "--subscriber-url must have no path");
        Ok(url.as_str().trim_end_matches('/').to_owned())
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|span| span.try_into().ok()),
    };
    parsed.ok_or("expected seconds, or a time such as 500ms, 30s or 5m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_seconds_or_has_a_unit() {
        for text in ["1.5", "1500ms", "PT1.5S"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        for text in ["", "-1", "-1s", "NaN", "1e99", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
