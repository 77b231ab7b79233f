//! Running `switchyard conformance` against an installation.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Installation, Kubernetes};
use switchyard_conformance::{Target, with_patience};

const WHOLE_RUN: Duration = Duration::from_secs(400);

impl Installation {
    /// Expects every check to pass, SHOULDs included, and to leave no Broker or Trigger. A check
    /// may be not applicable only for a reason that contains one of the `excuses`.
    pub async fn expect_conformance(
        &self,
        target: &Target,
        flags: &[&str],
        excuses: &[&str],
    ) -> Result<()> {
        let mut command = self.command(&["conformance", "--strict", "--json", "report.json"]);
        command.args(flags);
        let output = with_patience(WHOLE_RUN, self.spawn(command)?.finish()).await?;
        let report = std::fs::read(self.folder().join("report.json"))?;
        let report: Value = serde_json::from_slice(&report).context(output.stderr.clone())?;
        println!("{} in {} s", report["totals"], report["seconds"]);

        let mut faults = String::new();
        for check in report["checks"].as_array().context("a report without checks")? {
            let text = |member: &str| check[member].as_str().unwrap_or_default();
            let (name, result, reason) = (text("name"), text("result"), text("reason"));
            println!("{result} {name} ({:.1} s)", check["seconds"].as_f64().unwrap_or_default());
            let excused = result == "not-applicable" && excuses.iter().any(|e| reason.contains(e));
            if !(result == "passed" || excused) || check["leftBehind"].is_string() {
                faults += &format!("{result} {name}: {reason}{}\n", text("leftBehind"));
                faults += &self.log_excerpt(text("namespace"));
            }
        }
        ensure!(faults.is_empty(), "{faults}");
        output.expect_success()?;
        expect_nothing_left(target).await
    }

    /// The same for every profile that holds by default. The variable `CHECKS` narrows the run.
    pub async fn expect_full_conformance(
        &self,
        target: &Target,
        flags: &[&str],
        excuses: &[&str],
    ) -> Result<()> {
        let only = std::env::var("CHECKS").unwrap_or_default();
        let scope = ["--profile", "specification,conventions,extensions", "--only", &only];
        self.expect_conformance(target, &[&scope, flags].concat(), excuses).await
    }

    /// Serves a cluster, and expects full conformance there.
    pub async fn expect_conformance_on(
        &self,
        cluster: &Kubernetes,
        flags: &[&str],
        excuses: &[&str],
    ) -> Result<()> {
        let kubeconfig = cluster.kubeconfig().to_string_lossy();
        let serve = ["--kubernetes", "--kubeconfig", &kubeconfig];
        let node = self.start(&serve).await?;
        let common = ["--kubeconfig", &kubeconfig, "--admin-url", &node.target().url];
        let flags = [&common[..], &["--concurrency", "16"], flags].concat();
        let target = cluster.target().await?;
        self.expect_full_conformance(&target, &flags, excuses).await?;
        node.terminate().await
    }
}

pub async fn expect_nothing_left(target: &Target) -> Result<()> {
    for plural in ["brokers", "triggers"] {
        switchyard_conformance::eventually(&format!("the {plural} to go"), async || {
            let list = target.fetch(&format!("/apis/eventing.knative.dev/v1/{plural}")).await?;
            let items = &list.expect_status(200)?.json()["items"];
            ensure!(items.as_array().is_some_and(Vec::is_empty), "these are left: {items}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
