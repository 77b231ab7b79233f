//! A real Prometheus that scrapes some nodes.

use std::fs::File;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{Client, eventually};
use switchyard_testkit::process::{Installation, Node, Process};

pub(super) struct Prometheus {
    url: String,
    _process: Process,
}

impl Prometheus {
    pub(super) async fn scraping(site: &Installation, nodes: &[Node]) -> Result<Self> {
        let address = |node: &Node| {
            let stdout = node.process.stdout();
            stdout
                .lines()
                .find_map(|it| Some(it.strip_prefix("admin listening on http://")?.into()))
        };
        let targets: Vec<String> = nodes.iter().filter_map(address).collect();
        let job = json!({ "job_name": "switchyard", "static_configs": [{ "targets": targets }] });
        let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [job] });
        site.write("prometheus.yaml", &config.to_string())?;
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=prometheus"]);
        command.arg("--web.listen-address=127.0.0.1:0");
        command.arg("--scrape.discovery-reload-interval=100ms");
        let mut process = site.spawn(command)?;
        let line = process.wait_line("Listening on").await?;
        let address = line.split(' ').find_map(|field| field.strip_prefix("address="));
        let address = address.with_context(|| format!("no address in {line:?}"))?;
        Ok(Self { url: format!("http://{address}/api/v1/query"), _process: process })
    }

    /// Waits until a query has one result, of this value.
    pub(super) async fn expect(&self, query: &str, expected: usize) -> Result<()> {
        let url = url::Url::parse_with_params(&self.url, [("query", query)])?;
        eventually(&format!("{query} to be {expected}"), async || {
            let answer = Client::http1().get(url.as_str()).await?.expect_status(200)?.json();
            let results = answer["data"]["result"].as_array().into_iter().flatten();
            let values: Vec<&Value> = results.map(|result| &result["value"][1]).collect();
            ensure!(values == [&json!(expected.to_string())], "it is {answer}");
            Ok(())
        })
        .await
    }
}

/// Expects promtool to find no fault with the names, types and help of a scrape.
pub(super) async fn lint(site: &Installation, scrape: &str) -> Result<()> {
    site.write("scrape.txt", scrape)?;
    let mut command = Command::new("promtool");
    command.args(["check", "metrics"]);
    let input = File::open(site.folder().join("scrape.txt"))?;
    site.spawn_reading(command, input)?.finish().await?.expect_success().map(drop)
}
