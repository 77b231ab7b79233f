//! The topics that hold events, on one cluster and under one credential.

use std::ops::Range;
use std::sync::Arc;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset as Position, TopicPartitionList};
use switchyard_model::{LeaderEpoch, LogInfo, LogSpec, Offset};
use switchyard_storage::Result;

use crate::appender::Appender;
use crate::catch_up::CatchUp;
use crate::cluster::Cluster;
use crate::config::REQUEST_TIMEOUT;
use crate::diagnostics::failure;
use crate::producer::Producer;
use crate::{ffi, topics};

pub(crate) struct EventTopics {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) catch_up: Arc<CatchUp>,
}

impl EventTopics {
    pub(crate) fn new(cluster: Arc<Cluster>, producer: Arc<Producer>) -> Self {
        let appender = Appender::new(cluster.clone(), producer);
        Self { appender, catch_up: CatchUp::new(cluster.clone()), cluster }
    }

    pub(crate) async fn ensure(&self, spec: &LogSpec) -> Result<LogInfo> {
        let info = topics::ensure(&self.cluster, spec).await?;
        self.appender.refresh(&spec.name).await?;
        Ok(info)
    }

    pub(crate) async fn delete(&self, topic: &str) -> Result<()> {
        topics::delete(&self.cluster, topic).await?;
        self.appender.forget(topic);
        self.catch_up.forget(topic);
        Ok(())
    }

    pub(crate) async fn bounds(&self, topic: &str) -> Result<Vec<Range<Offset>>> {
        let partitions = self.cluster.describe(topic).await?.partitions;
        self.cluster.bounds(topic, 0..partitions).await
    }
}

/// Kafka gives a partition's leader epoch with its end offset.
pub(crate) async fn leader_epochs(cluster: &Cluster, topic: &str) -> Result<Vec<LeaderEpoch>> {
    let partitions = cluster.describe(topic).await?.partitions;
    let ask = || {
        cluster.query(topic, move |query, topic| {
            let mut list = TopicPartitionList::new();
            list.add_partition_range(topic, 0, partitions.cast_signed() - 1);
            let epochs = list.set_all_offsets(Position::End).and_then(|()| {
                let answer = query.offsets_for_times(list, REQUEST_TIMEOUT)?;
                answer.elements().iter().try_for_each(|element| element.error())?;
                let epochs = ffi::leader_epochs(&answer, topic, partitions);
                epochs.ok_or(KafkaError::MetadataFetch(Code::BadMessage))
            });
            epochs.map_err(|error| failure("listing leader epochs of", topic, &error))
        })
    };
    if let Ok(epochs) = ask().await {
        return Ok(epochs);
    }
    // This waits for the partitions to have leaders.
    cluster.bounds(topic, 0..partitions).await?;
    ask().await
}
