//! A user's own topics, written and read with kcat: a client that shares no code with ours.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Installation, Kafka};
use switchyard_conformance::eventually;

/// Works on any back end. Dropping it deletes the topics that [`Self::topic`] named.
pub struct Kcat<'a> {
    pub kafka: Kafka,
    site: &'a Installation,
}

/// One record of a topic. Its key, headers and value must be text.
#[derive(Clone, Debug)]
pub struct Record {
    pub partition: i64,
    pub key: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub value: String,
}

impl<'a> Kcat<'a> {
    pub fn new(site: &'a Installation) -> Result<Self> {
        Ok(Self::on(Kafka::from_env()?, site))
    }

    pub fn on(kafka: Kafka, site: &'a Installation) -> Self {
        Self { kafka, site }
    }

    /// A name for a topic or group that no other test has, and that is not the installation's own.
    pub fn topic(&self, name: &str) -> String {
        format!("{}-{name}", self.site.name)
    }

    /// Creates a topic, and returns its whole name.
    pub async fn create(&self, name: &str, partitions: i32) -> Result<String> {
        let topic = self.topic(name);
        self.kafka.create_topic(&topic, partitions).await?;
        Ok(topic)
    }

    /// Writes a record for each line, in order. `flags` are kcat's, such as `-K` and `-H`.
    pub async fn produce(
        &self,
        topic: &str,
        flags: &[&str],
        lines: &[impl AsRef<str>],
    ) -> Result<()> {
        let mut input = tempfile::tempfile()?;
        let text: String = lines.iter().flat_map(|line| [line.as_ref(), "\n"]).collect();
        input.write_all(text.as_bytes())?;
        input.rewind()?;
        let mut command = self.command("-P", topic);
        // More than one request in flight could reorder the records on a retry.
        command.args(["-X", "max.in.flight=1", "-X", "retry.backoff.ms=10"]).args(flags);
        self.site.spawn_reading(command, input)?.finish().await?.expect_success().map(drop)
    }

    /// Every record of a topic. Those of one partition are in order.
    pub async fn records(&self, topic: &str) -> Result<Vec<Record>> {
        let mut command = self.command("-C", topic);
        command.args(["-e", "-q", "-J", "-X", "fetch.wait.max.ms=10"]);
        let output = self.site.spawn(command)?.finish().await?.expect_success()?;
        output.lines().map(Record::parse).collect()
    }

    /// Waits until a topic has at least this many records, and returns all.
    pub async fn wait_records(&self, topic: &str, count: usize) -> Result<Vec<Record>> {
        eventually(&format!("{count} records in {topic}"), async || {
            let records = self.records(topic).await?;
            ensure!(records.len() >= count, "it has {}", records.len());
            Ok(records)
        })
        .await
    }

    /// kcat in a mode such as `-P`, on a topic.
    pub fn command(&self, mode: &str, topic: &str) -> Command {
        let mut command = Command::new("kcat");
        command.args([mode, "-b", &self.kafka.bootstrap, "-t", topic]);
        command
    }
}

impl Drop for Kcat<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.kafka.remove_all(&self.topic("")) {
            eprintln!("could not remove the topics of {}: {error:#}", self.site.name);
        }
    }
}

impl Record {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// The value as JSON, or null.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.value).unwrap_or_default()
    }

    /// The event's id in binary mode, or an empty string.
    pub fn id(&self) -> &str {
        self.header("ce_id").unwrap_or_default()
    }

    fn parse(line: &str) -> Result<Self> {
        let record: Value = serde_json::from_str(line).with_context(|| line.to_owned())?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        // Names and values alternate.
        let headers = record["headers"].as_array().map(Vec::as_slice).unwrap_or_default();
        Ok(Self {
            partition: record["partition"].as_i64().context("a record with no partition")?,
            key: record["key"].as_str().map(str::to_owned),
            headers: headers.chunks_exact(2).map(|pair| (text(&pair[0]), text(&pair[1]))).collect(),
            value: text(&record["payload"]),
        })
    }
}
