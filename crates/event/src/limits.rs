//! What the decoders refuse to exceed.

/// Attributes of one event, extensions included.
pub const MAX_ATTRIBUTES: usize = 128;

/// Attributes of a binary Kafka record, which also holds those the broker adds.
pub const MAX_STORED_ATTRIBUTES: usize = 4 * MAX_ATTRIBUTES;

/// Transport headers passed on with one event.
pub const MAX_PASSED_HEADERS: usize = 32;

/// Their names and values together.
pub const MAX_PASSED_HEADER_BYTES: usize = 16 << 10;

pub const MAX_BATCH_EVENTS: usize = 5_000;

/// Each member of a batch gets a copy of the passed headers. This bounds all the copies together.
pub const MAX_BATCH_HEADER_BYTES: usize = 4 << 20;
