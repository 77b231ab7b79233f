//! Kafka loses the end of a log, or changes a topic under us.
