//! What the engine asks for, and what it is told in return.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use switchyard_filter::{RuntimeError, Slot};
use switchyard_model::Offset;

use super::moves::{LaneId, partition_of};
use crate::budget::Parcel;
use crate::clock::Millis;
use crate::failure::Failure;

pub(crate) enum Action {
    /// Answered by `Engine::on_outcome`.
    Attempt(Ticket, Attempt),
    /// A limited Trigger needs its share. Answered by `Engine::set_share`, again and again.
    Lease { slot: Slot },
    /// Answered by `Engine::on_read`. A partition has one of these at a time.
    Read { partition: u32, offset: Offset },
    /// Retention removed records before this Trigger had settled them.
    Missed { slot: Slot, partition: u32, records: u64 },
    /// An operator has had these left undelivered.
    Skipped { slot: Slot, events: u64 },
    /// A filter could not be evaluated on some events, and so did not match them.
    FilterFailed { slot: Slot, events: u64, error: RuntimeError },
    /// A record on the log is not an event.
    Discarded { partition: u32, offset: Offset, cause: String },
}

/// One request, or one write to the dead-letter store.
pub(crate) struct Attempt {
    pub(crate) leg: Leg,
    /// One event, unless it is a batch for the subscriber.
    pub(crate) parcels: Vec<Arc<Parcel>>,
    /// What the subscriber did, on the dead-letter legs.
    pub(crate) failure: Option<Arc<Failure>>,
    /// Among how many Triggers the events' budgets of descendants are divided.
    pub(crate) sharers: u32,
    /// 1 for the first on this leg. A batch has the highest of its events.
    pub(crate) number: u32,
}

impl Attempt {
    pub(crate) fn bytes(&self) -> usize {
        self.parcels.iter().map(|parcel| parcel.candidate.event.size()).sum()
    }
}

/// What the engine needs back with an attempt's outcome.
#[derive(Clone, Debug)]
pub(crate) struct Ticket {
    pub(crate) slot: Slot,
    pub(crate) leg: Leg,
    pub(crate) started: Millis,
    pub(crate) is_retry: bool,
    /// The lane and offset of each event.
    pub(crate) positions: Vec<(LaneId, Offset)>,
}

impl Ticket {
    pub(crate) fn is_on(&self, partition: u32) -> bool {
        self.positions.iter().any(|&(lane, _)| partition_of(lane) == partition)
    }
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
    /// Settled, with a reply that is now stored.
    Replied,
    Failed {
        failure: Box<Failure>,
        retryable: bool,
        retry_after: Option<Duration>,
    },
    /// Storage refused the reply or dead letter, or a token is missing. No attempt is used.
    Unstored(String),
    /// We ended it ourselves. No attempt is used.
    Postponed,
}

impl Outcome {
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self, Self::Settled | Self::Replied)
    }

    /// What went wrong, in words for the Trigger's owner.
    pub(crate) fn error(&self) -> Option<String> {
        match self {
            Self::Failed { failure, .. } => {
                Some(format!("{}: {}", failure.destination, failure.reason))
            }
            Self::Unstored(cause) => Some(cause.clone()),
            _ => None,
        }
    }
}
