//! One running `switchyard serve`.

use anyhow::{Context as _, Result};

use super::Process;
use switchyard_conformance::{Context, Inlet, Target, eventually};

/// Every node of an installation is tested in this namespace, so that it outlasts restarts.
const NAMESPACE: &str = "test";

pub struct Node {
    pub process: Process,
    pub context: Context,
    ingress_url: Option<String>,
}

impl Node {
    /// Waits until a starting `serve` listens and is ready.
    pub async fn attach(mut process: Process) -> Result<Self> {
        let target = Target::server(process.wait_line("admin listening on ").await?);
        eventually("the node to be ready", async || {
            target.fetch("/readyz").await?.expect_status(200)
        })
        .await?;
        let stdout = process.stdout();
        let ingress_url = stdout.lines().find_map(|l| l.strip_prefix("ingress listening on "));
        let ingress_url = ingress_url.map(str::to_owned);
        Ok(Self { process, context: Context::new(target, NAMESPACE), ingress_url })
    }

    pub fn target(&self) -> &Target {
        &self.context.target
    }

    /// The Broker `default` at this node's own ingress, whatever its status says.
    pub fn inlet(&self) -> Result<Inlet> {
        Ok(Inlet::new(format!("{}/{NAMESPACE}/default", self.ingress_url()?)))
    }

    pub fn ingress_url(&self) -> Result<&str> {
        self.ingress_url.as_deref().context("this node has no ingress")
    }

    /// Stops the node with SIGTERM, and expects exit code 0.
    pub async fn terminate(self) -> Result<()> {
        self.process.terminate().await?.expect_success().map(drop)
    }

    pub async fn kill(self) -> Result<()> {
        self.process.kill().await.map(drop)
    }
}
