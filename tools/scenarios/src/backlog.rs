//! Memory while a backlog grows, and its drain after a restart.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use switchyard_bench::Drained;
use switchyard_conformance::with_patience;
use tokio::time::sleep;

use crate::Scenario;
use crate::lab::{Finished, Lab, Serve, Server, at_least, mebibytes};
use crate::table::{Table, row, show};

/// On each back end (default: both), events pile up behind a subscriber that hangs. The server is
/// restarted, the subscriber heals, and the backlog drains. Prints the server's resident memory
/// with a tenth of the backlog and with all of it, and its peak after the restart. Fails on loss.
#[derive(clap::Args)]
pub(crate) struct Backlog {
    /// The size of the backlog
    #[arg(long, env, default_value_t = 1_000_000, value_parser = at_least(10))]
    events: u64,
    /// Bytes of data in each event
    #[arg(long, env, default_value = "1024")]
    size: String,
    /// Seconds for the server to read ahead, before each reading and before healing
    #[arg(long, env, default_value_t = 3, value_parser = at_least(0))]
    settle: u64,
}

impl Scenario for Backlog {
    async fn run(&self, lab: &Lab) -> Result<()> {
        let mut table = Table::new(
            "Memory under a backlog",
            "|Backlog|At a tenth|At all|Ratio|Peak after restart|Drain|Events/s|Lost|Duplicates",
        );
        for &backend in &lab.choice.backends {
            eprintln!("{}", backend.name());
            let measure = async |server: Server<'_>| self.measure(server).await;
            let ([tenth, all, peak], drained) =
                lab.serve(backend, Serve::default(), measure).await?;
            row!(
                table,
                backend.title(),
                self.events,
                show(tenth, "MiB"),
                show(all, "MiB"),
                all / tenth,
                show(peak, "MiB"),
                show(drained.seconds, "s"),
                drained.events_per_second,
                drained.lost,
                drained.duplicates,
            );
        }
        print!("{table}");
        Ok(())
    }
}

impl Backlog {
    async fn measure(&self, server: Server<'_>) -> Result<([f64; 3], Drained)> {
        let (tenth, settle) = (self.events / 10, Duration::from_secs(self.settle));
        let mut command = server.bench_command(&format!("--backlog {tenth},{}", self.events));
        command.args(["--drain", "60", "--size", &self.size]);
        // A line on this pipe tells bench to go on.
        let (input, mut go_on) = std::io::pipe()?;
        let mut bench = server.lab.site.spawn_reading(command, input)?;
        let mut memory_at = async |count: u64| {
            // Allows for a server that takes only 1,000 events a second.
            let patience = Duration::from_secs(120 + count / 1000);
            let waiting = format!("{count} events are waiting");
            with_patience(patience, bench.wait_line(&waiting)).await?;
            eprintln!("  {waiting}");
            sleep(settle).await;
            server.sample().map(|sample| mebibytes(sample.resident_bytes))
        };
        let at_a_tenth = memory_at(tenth).await?;
        writeln!(go_on)?;
        let at_all = memory_at(self.events).await?;

        eprintln!("  restarting; requests that hang get 10 s");
        let server = server.restart().await?;
        sleep(settle).await;
        eprintln!("  draining");
        writeln!(go_on)?;
        let drained = Finished::wait(bench).await?.valid()?;
        Ok(([at_a_tenth, at_all, mebibytes(server.sample()?.peak_resident_bytes)], drained))
    }
}
