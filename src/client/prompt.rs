//! Asking before something is given up.

use std::io::{self, IsTerminal, Write};

use anyhow::Context;

/// Whether there is a person to answer. Scripts are never asked.
pub(crate) fn can_ask() -> bool {
    io::stdin().is_terminal()
}

/// Anything but `y` or `yes` is a no, and so is the end of input.
pub(crate) async fn confirm(warning: &str) -> anyhow::Result<bool> {
    let question = format!("{warning} Go on? [y/N] ");
    let asking = move || {
        io::stderr().write_all(question.as_bytes())?;
        io::stdin().lines().next().transpose()
    };
    let answer = switchyard_runtime::off_thread(asking).await.context("cannot ask")?;
    Ok(answer.is_some_and(|answer| matches!(&*answer.trim().to_lowercase(), "y" | "yes")))
}
