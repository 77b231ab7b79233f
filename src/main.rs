//! The `switchyard` binary.

mod client;
mod commands;
mod moment;
mod open_files;
mod server;
mod signals;

use std::process::ExitCode;

use clap::Parser;
use switchyard_resources::text::printable;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A multi-tenant CloudEvents broker, compatible with Knative Eventing.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

#[tokio::main]
async fn main() -> ExitCode {
    match Cli::parse().command.run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("error: {error:#}");
            message.lines().for_each(|line| eprintln!("{}", printable(line)));
            ExitCode::FAILURE
        }
    }
}
