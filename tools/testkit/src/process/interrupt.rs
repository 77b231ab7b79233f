//! Ctrl-C and its like, for a program that must stop its children before it ends.

use std::io::{IsTerminal, stderr, stdin};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// From now on, SIGINT, SIGTERM and the loss of the terminal only cancel the token.
pub fn on_interrupt() -> Result<CancellationToken> {
    let interrupted = CancellationToken::new();
    // Under nohup there is no terminal, and SIGHUP must stay ignored.
    let hangup = (stdin().is_terminal() || stderr().is_terminal()).then(SignalKind::hangup);
    for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
        let (mut signals, interrupted) = (signal(kind)?, interrupted.clone());
        tokio::spawn(async move { signals.recv().await.map(|()| interrupted.cancel()) });
    }
    Ok(interrupted)
}
