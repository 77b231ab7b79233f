//! `switchyard completions`: a completion script for a shell.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::client::output::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    shell: Shell,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    // Written straight to a closed pipe, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "switchyard", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}
