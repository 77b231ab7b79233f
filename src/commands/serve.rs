//! `switchyard serve`.

use std::io::Write;

use anyhow::{Result, anyhow};

pub(crate) use crate::server::Flags as Args;
use crate::server::Server;
use crate::signals::termination;

pub(crate) async fn run(args: Args) -> Result<()> {
    switchyard_telemetry::init_logs(&args.log_level, args.log_format)
        .map_err(|cause| anyhow!(cause))?;
    let terminated = termination()?;
    let server = tokio::select! {
        server = Server::start(args) => server?,
        () = terminated.cancelled() => return Ok(()),
    };
    for (name, url) in server.listeners() {
        // A closed standard output is no reason to stop serving.
        drop(writeln!(std::io::stdout(), "{name} listening on {url}"));
    }
    server.run_until(terminated.cancelled()).await
}
