//! What Brokers, KafkaSinks and KafkaSources share in their use of Kafka.

pub(crate) mod connections;
pub(crate) mod credentials;
mod leftovers;
pub(crate) mod logs;
pub(crate) mod probe;
