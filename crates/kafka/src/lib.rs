//! The Kafka back end. docs/storage-kafka.md describes its topics, groups and formats.

mod access;
mod appender;
mod catch_up;
mod checkpoints;
mod cluster;
mod clusters;
mod config;
mod connection;
mod connections;
mod diagnostics;
mod election;
mod event_topics;
mod ffi;
mod foreign_groups;
mod group;
mod group_client;
mod journal;
mod membership;
mod outlet;
mod producer;
mod reach;
mod records;
mod replicas;
mod sealing;
mod settings;
mod sink_topics;
mod source;
mod tail;
mod threads;
mod topics;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use switchyard_model::{Batch, LeaderEpoch, LogInfo, LogSpec, NewRecord, Offset};
use switchyard_storage::{Journal, Leadership, Membership, Replica, Result, Storage};

use checkpoints::CheckpointTopic;
pub use checkpoints::fuzz_record as fuzz_checkpoint_record;
use cluster::Cluster;
pub use clusters::Clusters;
pub use config::KafkaConfig;
pub use connection::Connection;
pub use connections::Connections;
use event_topics::EventTopics;
use journal::TopicJournal;
use membership::{Group, GroupMembership};
pub use outlet::{foreign_record, is_denial};
use producer::Producer;
pub use sealing::Sealing;
pub use source::{PartitionClaim, RawBatch, SourceFetchers, SourceMember};

/// How long a close waits to leave the groups. Without Kafka, the sessions expire instead.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// Logs as topics of one Kafka cluster.
pub struct KafkaStorage {
    cluster: Arc<Cluster>,
    producer: Arc<Producer>,
    topics: EventTopics,
    checkpoints: Arc<CheckpointTopic>,
}

impl KafkaStorage {
    /// Fails if an option is invalid or the cluster does not answer within 15 seconds. From then
    /// on, connections heal by themselves.
    pub async fn connect(config: KafkaConfig) -> Result<Self> {
        let cluster = Arc::new(Cluster::connect(config).await?);
        let producer = Producer::start(&cluster).await?;
        Ok(Self {
            topics: EventTopics::new(cluster.clone(), producer.clone()),
            checkpoints: CheckpointTopic::new(cluster.clone(), producer.clone()),
            cluster,
            producer,
        })
    }

    /// Sets where another program's consumer group resumes, by partition. It must have no members.
    pub async fn commit_offsets(&self, log: &str, group: &str, offsets: &[Offset]) -> Result<()> {
        foreign_groups::commit(&self.cluster, log, group, offsets).await
    }
}

#[async_trait]
impl Storage for KafkaStorage {
    async fn ensure_log(&self, spec: &LogSpec) -> Result<LogInfo> {
        self.topics.ensure(spec).await
    }

    async fn delete_log(&self, log: &str) -> Result<()> {
        self.topics.delete(log).await?;
        self.checkpoints.forget(log).await
    }

    async fn forget_log(&self, log: &str) -> Result<()> {
        self.topics.appender.forget(log);
        self.checkpoints.forget(log).await
    }

    async fn append(&self, log: &str, records: Vec<NewRecord>) -> Result<Vec<u32>> {
        self.topics.appender.append(log, &records).await
    }

    async fn read(
        &self,
        log: &str,
        partition: u32,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Batch> {
        self.topics.catch_up.read(log, partition, offset, max_bytes).await
    }

    async fn bounds(&self, log: &str) -> Result<Vec<Range<Offset>>> {
        self.topics.bounds(log).await
    }

    async fn leader_epochs(&self, log: &str) -> Result<Vec<LeaderEpoch>> {
        event_topics::leader_epochs(&self.cluster, log).await
    }

    async fn offsets_at(&self, log: &str, timestamp: u64) -> Result<Vec<Offset>> {
        self.cluster.offsets_at(log, timestamp).await
    }

    async fn committed_offsets(&self, log: &str, group: &str) -> Result<BTreeMap<u32, Offset>> {
        foreign_groups::committed(&self.cluster, log, group).await
    }

    async fn join(&self) -> Result<Box<dyn Membership>> {
        let checkpoints = self.checkpoints.clone();
        Ok(Box::new(GroupMembership::join(&self.cluster, Group::Home, checkpoints).await?))
    }

    async fn checkpoints(&self, log: &str) -> Result<BTreeMap<u32, Bytes>> {
        self.checkpoints.newest(log).await
    }

    async fn journal(&self, name: &str) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(TopicJournal::open(self.cluster.clone(), self.producer.clone(), name).await?))
    }

    async fn campaign(&self) -> Result<Leadership> {
        election::campaign(&self.cluster).await
    }

    fn join_replicas(&self, journal: &'static str) {
        replicas::join(&self.cluster, journal).unwrap_or_else(diagnostics::warn);
    }

    async fn replicas(&self) -> Result<Vec<Replica>> {
        replicas::list(&self.cluster).await
    }

    async fn close(&self) {
        self.producer.close().await;
        self.topics.catch_up.close();
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.cluster.threads.finish()).await;
        self.cluster.disconnect();
    }
}
