//! `switchyard dead-letters`: list, redrive or purge what could not be delivered.

mod change;
mod choice;
mod list;

use switchyard_delivery::dead_letters::Remedy;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show dead letters, oldest first.
    List(list::Args),
    /// Send dead letters again, each to its own Trigger alone.
    Redrive(change::Args),
    /// Give dead letters up for good.
    Purge(change::Args),
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List(args) => list::run(args).await,
        Command::Redrive(args) => change::run(args, Remedy::Redrive).await,
        Command::Purge(args) => change::run(args, Remedy::Purge).await,
    }
}
