//! The names of the installation's own logs, and the dead-letter store.

use std::time::Duration;

use switchyard_model::{LogSpec, dead_letter_limit};
use switchyard_resources::ObjectMeta;
use switchyard_storage::Grant;

use crate::config::ControlConfig;

/// For this long, a dispatcher may make a deleted object's dead-letter store or checkpoint again.
pub(crate) const DRAIN: Duration = Grant::RELEASE_DEADLINE.saturating_add(Duration::from_secs(5));
const DEAD_LETTER_RETENTION: Duration = Duration::from_secs(14 * 24 * 3600);
const MAX_LOG_NAME: usize = 249;
/// How much of the UID ends a log's name: 48 random bits.
const UID_DIGITS: usize = 12;

/// Of a Broker or a source.
pub(crate) fn dead_letter_store(metadata: &ObjectMeta, server: &ControlConfig) -> LogSpec {
    LogSpec {
        name: log_name(&server.installation, "dead-letters", metadata),
        partitions: 1,
        retention: Some(DEAD_LETTER_RETENTION),
        max_record_bytes: dead_letter_limit(server.max_event_size),
        replication_factor: server.replication_factor,
        ..LogSpec::default()
    }
}

/// A namespace has no dots and the UID comes last, so no two Brokers share a name.
pub(crate) fn log_name(installation: &str, kind: &str, metadata: &ObjectMeta) -> String {
    let uid: String = metadata.uid.chars().filter(|c| *c != '-').take(UID_DIGITS).collect();
    let stem = format!("{installation}.{kind}.{}.{}", metadata.namespace, metadata.name);
    let room = MAX_LOG_NAME - UID_DIGITS - 1;
    format!("{stem:.room$}.{uid}")
}
