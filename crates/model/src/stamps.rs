//! The names of what a Broker adds to an event, and the room that a stored event takes.

/// How many more events the reply chain may hold, this one included.
pub const HOPS_LEFT: &str = "knativebrokerttl";
pub const SOURCE_ID: &str = "sourceid";
/// The note on an event whose `sourceid` is ours and not its sender's.
pub const SOURCE_ID_NOTE: &str = "sourceidsupplied";
/// The note on a redriven dead letter: `namespace/name` of the one Trigger that gets it.
pub const ADDRESSEE_NOTE: &str = "redriven-to";

/// The most that one event's attributes and passed headers may take, in bytes.
pub const MAX_FIELD_BYTES: usize = 64 * 1024;

/// The size of record that a Broker's log must take. Kafka frames each field more loosely than
/// the embedded log does, hence the factor.
pub fn record_limit(max_event_size: usize) -> usize {
    max_event_size.saturating_add(2 * MAX_FIELD_BYTES)
}

/// The same for a dead-letter store, whose records also say what went wrong.
pub fn dead_letter_limit(max_event_size: usize) -> usize {
    record_limit(max_event_size).saturating_add(MAX_FIELD_BYTES)
}
