//! The Kafka back end.
