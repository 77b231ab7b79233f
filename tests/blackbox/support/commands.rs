//! Running the client commands, and reading what they print.

use anyhow::{Result, ensure};
use switchyard_testkit::process::{Installation, Node, Output};

/// Runs a client command, given as space-separated words, against a node.
pub(crate) async fn client(site: &Installation, node: &Node, words: &str) -> Result<Output> {
    site.run(&words.split(' ').chain(["--server", &node.target().url]).collect::<Vec<_>>()).await
}

pub(crate) fn expect_parts(text: &str, parts: &[&str]) -> Result<()> {
    for part in parts {
        ensure!(text.contains(part), "no {part:?} in:\n{text}");
    }
    Ok(())
}
