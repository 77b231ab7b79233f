//! Looking at Kafka directly, as an operator or a foreign client would.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use switchyard_conformance::{PATIENCE, eventually};

pub struct Kafka {
    pub bootstrap: String,
    admin: AdminClient<DefaultClientContext>,
}

impl Kafka {
    /// The cluster that `KAFKA_BOOTSTRAP` names.
    pub fn from_env() -> Result<Self> {
        Self::at(crate::services::variable("KAFKA_BOOTSTRAP")?)
    }

    pub fn at(bootstrap: String) -> Result<Self> {
        let admin = ClientConfig::new().set("bootstrap.servers", &bootstrap).create()?;
        Ok(Self { bootstrap, admin })
    }

    /// Every topic, with its number of partitions.
    pub fn topics(&self) -> Result<BTreeMap<String, usize>> {
        let metadata = self.admin.inner().fetch_metadata(None, PATIENCE)?;
        Ok(metadata.topics().iter().map(|t| (t.name().to_owned(), t.partitions().len())).collect())
    }

    /// Every topic, with the fewest replicas that any of its partitions has.
    pub fn replicas(&self) -> Result<BTreeMap<String, usize>> {
        let metadata = self.admin.inner().fetch_metadata(None, PATIENCE)?;
        let topics = metadata.topics().iter().map(|topic| {
            let fewest = topic.partitions().iter().map(|it| it.replicas().len()).min();
            (topic.name().to_owned(), fewest.unwrap_or(0))
        });
        Ok(topics.collect())
    }

    pub async fn create_topic(&self, topic: &str, partitions: i32) -> Result<()> {
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
        for result in self.admin.create_topics([&new], &AdminOptions::new()).await? {
            result.map_err(|(topic, code)| anyhow!("creating {topic}: {code}"))?;
        }
        eventually(&format!("the topic {topic}"), async || {
            self.topics()?.remove(topic).map(drop).context("it is not listed")
        })
        .await
    }

    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        for result in self.admin.delete_topics(&[topic], &AdminOptions::new()).await? {
            result.map_err(|(topic, code)| anyhow!("deleting {topic}: {code}"))?;
        }
        Ok(())
    }

    /// Removes every record of a partition, as retention would.
    pub async fn expire(&self, topic: &str, partition: i32) -> Result<()> {
        let mut ends = TopicPartitionList::new();
        ends.add_partition_offset(topic, partition, Offset::End)?;
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        let results = self.admin.delete_records(&ends, &options).await?;
        Ok(results.elements().iter().try_for_each(|result| result.error())?)
    }

    pub async fn topic_setting(&self, topic: &str, key: &str) -> Result<String> {
        let resource = ResourceSpecifier::Topic(topic);
        let mut found = self.admin.describe_configs([&resource], &AdminOptions::new()).await?;
        let config = found.pop().context("no answer")??;
        let value = config.get(key).and_then(|entry| entry.value.clone());
        value.with_context(|| format!("{topic} has no {key}"))
    }

    /// Writes one record to partition 0. No value makes it a tombstone.
    pub async fn produce(
        &self,
        topic: &str,
        headers: &[(&str, &str)],
        value: Option<&[u8]>,
    ) -> Result<()> {
        let producer: FutureProducer =
            ClientConfig::new().set("bootstrap.servers", &self.bootstrap).create()?;
        let headers = headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(Header { key, value: Some(*value) })
        });
        let mut record = FutureRecord::to(topic).partition(0).key("key").headers(headers);
        record.payload = value;
        producer.send(record, PATIENCE).await.map_err(|(error, _)| error)?;
        Ok(())
    }

    /// Writes events in the binary binding, each to the partition given with its id.
    pub async fn produce_events(&self, topic: &str, events: &[(i32, String)]) -> Result<()> {
        let producer: FutureProducer =
            ClientConfig::new().set("bootstrap.servers", &self.bootstrap).create()?;
        for (partition, id) in events {
            let headers = [
                ("ce_specversion", "1.0"),
                ("ce_id", id),
                ("ce_source", "/conformance"),
                ("ce_type", "dev.switchyard.check"),
                ("content-type", "application/json"),
            ];
            let headers = headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: Some(*value) })
            });
            let record = FutureRecord::<(), _>::to(topic).partition(*partition).payload("{}");
            producer.send(record.headers(headers), PATIENCE).await.map_err(|(error, _)| error)?;
        }
        Ok(())
    }

    /// Deletes every topic whose name starts with `prefix`, but not Kafka's own, and counts them.
    /// It blocks, so that `Drop` can call it.
    pub fn remove_all(&self, prefix: &str) -> Result<usize> {
        let topics = self.topics()?;
        let is_ours = |topic: &&str| topic.starts_with(prefix) && !topic.starts_with("__");
        let ours: Vec<_> = topics.keys().map(String::as_str).filter(is_ours).collect();
        if ours.is_empty() {
            return Ok(0);
        }
        // The client's own thread completes the request, so no runtime is needed.
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let mut deletion = std::pin::pin!(self.admin.delete_topics(&ours, &options));
        loop {
            match deletion.as_mut().now_or_never() {
                Some(result) => return Ok(result.map(|_| ours.len())?),
                None => std::thread::sleep(std::time::Duration::from_millis(10)),
            }
        }
    }
}
