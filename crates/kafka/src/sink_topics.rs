//! Telling a user's topics from their namesakes, and making one as the cluster would.

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use switchyard_storage::Result;

use crate::cluster::admin_options;
use crate::connection::Connection;
use crate::topics::{MIN_IN_SYNC, Replication, outcome, wait_for_leaders};

impl Connection {
    /// Differs if the topic is deleted and made again. Kafka before 2.8 has none.
    pub async fn topic_id(&self, topic: &str) -> Result<Option<String>> {
        self.reach().await?;
        let id = self.cluster.describe(topic).await?.id;
        Ok((!id.is_nil()).then(|| id.to_string()))
    }

    /// Whether this call made the topic, which then has the cluster's default settings but for
    /// `min.insync.replicas`. One that exists is not changed. Waits until every partition has a leader.
    pub async fn create_topic(&self, topic: &str, partitions: u32, replicas: u16) -> Result<bool> {
        self.check_topic(topic)?;
        self.reach().await?;
        let partitions = i32::try_from(partitions).unwrap_or(i32::MAX);
        let Replication { replicas, min_in_sync } =
            Replication::choose(&self.cluster, Some(replicas)).await?;
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas));
        new.config.extend(min_in_sync.as_deref().map(|count| (MIN_IN_SYNC, count)));
        let answer = self.cluster.clients()?.admin.create_topics([&new], &admin_options()).await;
        let made = !matches!(answer.as_deref(), Ok([Err((_, Code::TopicAlreadyExists))]));
        if made {
            outcome("creating", topic, answer)?;
        }
        wait_for_leaders(&self.cluster, topic, 1).await?;
        Ok(made)
    }
}
