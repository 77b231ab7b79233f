//! A commit that neither blocks nor keeps its outcome to itself.

use std::ptr::null_mut;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Owned;

/// Whether the commit was started. Its outcome then reaches the context's `commit_callback`.
pub(crate) fn start_commit<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    offsets: &TopicPartitionList,
) -> bool {
    let client = consumer.client().native_ptr();
    // SAFETY: the client is live. The request copies the offsets and keeps the queue alive.
    unsafe {
        let queue = sys::rd_kafka_queue_get_consumer(client);
        Owned::new(queue, sys::rd_kafka_queue_destroy).is_some_and(|queue| {
            let code =
                sys::rd_kafka_commit_queue(client, offsets.ptr(), queue.get(), None, null_mut());
            Code::from(code) == Code::NoError
        })
    }
}
