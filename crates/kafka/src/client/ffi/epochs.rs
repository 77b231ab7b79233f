//! The leader epochs in an answer about offsets.

use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use switchyard_model::LeaderEpoch;

/// Of the list's first `partitions` partitions of the topic, or `None` if one is missing.
pub(crate) fn leader_epochs(
    list: &TopicPartitionList,
    topic: &str,
    partitions: u32,
) -> Option<Vec<LeaderEpoch>> {
    let topic = std::ffi::CString::new(topic).ok()?;
    // SAFETY: the list is live, and what is found belongs to it.
    let epoch = |partition: u32| unsafe {
        let entry =
            sys::rd_kafka_topic_partition_list_find(list.ptr(), topic.as_ptr(), partition as i32);
        (!entry.is_null()).then(|| sys::rd_kafka_topic_partition_get_leader_epoch(entry))
    };
    (0..partitions).map(epoch).collect()
}
