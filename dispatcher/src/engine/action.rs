//! What the engine asks for, and what it is told in return.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use switchyard_filter::{Candidate, RuntimeError, Slot};
use switchyard_storage::Offset;

use crate::failure::Failure;

pub(crate) enum Action {
    /// Answered by `Engine::on_outcome`.
    Attempt(Attempt),
    /// Answered by `Engine::on_read`. A partition has one of these at a time.
    Read { partition: u32, offset: Offset },
    /// Retention removed records before this Trigger had settled them.
    Missed { slot: Slot, partition: u32, records: u64 },
    /// A filter could not be evaluated on some events, and so did not match them.
    FilterFailed { slot: Slot, events: u64, error: RuntimeError },
    /// A record on the log is not an event.
    Discarded { partition: u32, offset: Offset, cause: String },
}

pub(crate) struct Attempt {
    pub(crate) slot: Slot,
    pub(crate) candidate: Arc<Candidate>,
    pub(crate) leg: Leg,
    /// What the subscriber did, on the dead-letter legs.
    pub(crate) failure: Option<Arc<Failure>>,
}

/// Where an event goes next. Each is tried when the one before has finally failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Leg {
    Subscriber,
    DeadLetterSink,
    DeadLetterStore,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Settled,
    Failed {
        failure: Box<Failure>,
        retryable: bool,
        retry_after: Option<Duration>,
    },
    /// The fault was ours, such as storage refusing a reply, so no attempt is used.
    Postponed,
}
