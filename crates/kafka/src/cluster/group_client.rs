//! The client that asks about consumer groups' offsets.
//!
//! librdkafka 2.16 follows a null pointer when a client with no `group.id` asks for offsets and
//! hears that the coordinator has moved. So this one has a group, which it never joins.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use switchyard_storage::Result;

use crate::client::config::{KafkaConfig, Role};
use crate::client::diagnostics::{Context, serve_events};
use crate::client::errors::bad_client;
use crate::client::ffi::Authenticated;
use crate::client::threads::DropOffThread;

type Shared = Arc<DropOffThread<Authenticated<BaseConsumer<Context>>>>;

/// Made at the first question, and shared by all groups.
pub(crate) struct GroupClient {
    config: KafkaConfig,
    current: Mutex<Option<Shared>>,
}

impl GroupClient {
    pub(crate) fn new(config: &KafkaConfig) -> Arc<Self> {
        Arc::new(Self { config: config.clone(), current: Mutex::default() })
    }

    /// Blocks.
    pub(crate) fn ask<T>(
        &self,
        group: &str,
        ask: impl FnOnce(&Client<Context>) -> std::result::Result<T, Code>,
    ) -> Result<std::result::Result<T, Code>> {
        let consumer = self.consumer(group)?;
        serve_events(&consumer);
        let answer = ask(consumer.client());
        // A client goes on asking the coordinator that it first found.
        if let Err(Code::NotCoordinator | Code::OperationTimedOut) = answer {
            self.current.lock().take_if(|current| Arc::ptr_eq(current, &consumer));
        }
        Ok(answer)
    }

    pub(crate) fn disconnect(&self) {
        self.current.lock().take();
    }

    /// A new one takes the group that is asked about, as the credentials are likely to allow it.
    fn consumer(&self, group: &str) -> Result<Shared> {
        let mut current = self.current.lock();
        if let Some(consumer) = &*current {
            return Ok(consumer.clone());
        }
        let settings = self.config.client(Role::Member(group));
        let consumer = settings.create().map_err(bad_client)?;
        Ok(current.insert(Arc::new(DropOffThread::new(consumer))).clone())
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::TopicPartitionList;
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
    use switchyard_model::{Access, Credentials};

    use super::*;
    use crate::client::config::REQUEST_TIMEOUT;
    use crate::client::ffi::list_group_offsets;

    /// A real cluster gives this answer only for a moment, so here a mock does.
    #[test]
    fn a_coordinator_that_has_moved_fails_only_one_question() {
        let kafka = MockCluster::new(1).unwrap();
        kafka.create_topic("orders", 1, 1).unwrap();
        let moved = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_COORDINATOR;
        kafka.request_errors(RDKafkaApiKey::OffsetFetch, &[moved]);
        let access = Access::new([kafka.bootstrap_servers()], Credentials::default());
        let groups =
            GroupClient::new(&KafkaConfig::of_access(&access, "test", 1024, Arc::default()));
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition("orders", 0);
        let count = || {
            let answer = groups.ask("readers", |client| {
                list_group_offsets(client, "readers", &partitions, REQUEST_TIMEOUT)
            });
            answer.unwrap().map(|offsets| offsets.len())
        };
        assert_eq!([count(), count()], [Err(Code::NotCoordinator), Ok(1)]);
    }
}
