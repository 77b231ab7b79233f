//! Carrying an attempt: one file for each kind of destination, and one for the dead-letter store.

pub(crate) mod kafka_sink;
pub(crate) mod post;
mod reply;
mod response;
pub(crate) mod store;

use std::time::Duration;

/// Stands in for a timeout too long to be an instant.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
