//! A log is deleted only because someone meant it.

mod clusters;
mod files;

use anyhow::Result;
use switchyard_conformance::{Inlet, Message, ensure_eq, eventually};
use switchyard_testkit::process::Node;

const MISSING: &str = "switchyard_missing_resource";

/// Waits until the node counts this many missing objects with these labels.
async fn wait_missing(node: &Node, labels: &[(&str, &str)], count: u64) -> Result<()> {
    eventually(&format!("{count} missing objects"), async || {
        ensure_eq!(node.target().metrics().await?.sum(MISSING, labels), count);
        Ok(())
    })
    .await
}

/// Waits until senders are turned away. It posts no event, so nothing is stored meanwhile.
async fn wait_closed(inlet: &Inlet) -> Result<()> {
    eventually("senders to get 404", async || {
        inlet.post(Message::default()).await?.expect_status(404).map(drop)
    })
    .await
}
