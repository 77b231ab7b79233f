//! A plain consumer group on one topic, as Knative's Kafka broker keeps one for each Trigger.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::Kafka;
use switchyard_conformance::PATIENCE;

const POLL: Duration = Duration::from_millis(50);

/// Its calls block. Dropping it leaves the group.
pub struct ConsumerGroup {
    consumer: BaseConsumer,
    topic: String,
}

impl ConsumerGroup {
    pub fn new(kafka: &Kafka, group: &str, topic: &str) -> Result<Self> {
        let consumer = ClientConfig::new()
            .set("bootstrap.servers", &kafka.bootstrap)
            .set("group.id", group)
            .set("auto.offset.reset", "latest")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .create()?;
        Ok(Self { consumer, topic: topic.to_owned() })
    }

    /// Commits the offset to resume from, for the first partitions.
    pub fn commit(&self, offsets: &[i64]) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(offsets) {
            list.add_partition_offset(&self.topic, partition, Offset::Offset(*offset))?;
        }
        Ok(self.consumer.commit(&list, CommitMode::Sync)?)
    }

    /// Becomes a member, and waits to be given partitions.
    pub fn join(&self) -> Result<()> {
        self.consumer.subscribe(&[&self.topic])?;
        let deadline = Instant::now() + PATIENCE;
        while self.consumer.assignment()?.count() == 0 {
            ensure!(Instant::now() < deadline, "the group assigned nothing");
            self.consumer.poll(POLL);
        }
        Ok(())
    }

    /// The ids of the events from the committed offsets to the end, sorted. It commits nothing.
    pub fn remaining_ids(&self, partitions: i32) -> Result<Vec<String>> {
        self.ids_from(Offset::Stored, partitions)
    }

    pub(crate) fn ids_from(&self, start: Offset, partitions: i32) -> Result<Vec<String>> {
        let mut list = TopicPartitionList::new();
        for partition in 0..partitions {
            list.add_partition_offset(&self.topic, partition, start)?;
        }
        self.consumer.assign(&list)?;
        let (mut ids, mut unread) = (Vec::new(), Vec::from_iter(0..partitions));
        while !unread.is_empty() {
            match self.consumer.poll(PATIENCE).context("the topic cannot be read to its end")? {
                Err(KafkaError::PartitionEOF(partition)) => unread.retain(|it| *it != partition),
                record => {
                    let record = record?;
                    let headers = record.headers().context("a record without headers")?;
                    let id = headers.iter().find(|it| it.key == "ce_id").and_then(|it| it.value);
                    ids.push(String::from_utf8(id.context("a record without an id")?.to_vec())?);
                }
            }
        }
        ids.sort();
        Ok(ids)
    }
}
