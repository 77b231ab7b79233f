//! The start of a checkpoint, which tells the controller how far a partition has come.

mod cuts;
pub mod format;

use serde::{Deserialize, Serialize};

pub use self::cuts::LogCut;
use self::format::decode_prefix;
use crate::{BrokerRoute, Offset, Revision, Uid, may_be_same_log};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub broker: Uid,
    /// The log's, since offsets mean nothing in a log that was made anew.
    pub incarnation: String,
    /// The oldest revision whose rules any lane may yet have to compare with.
    pub revision: Revision,
    /// The next offset that the reader at the head will match.
    pub head: Offset,
    /// The lowest offset that any lane may yet have to match.
    pub rematch_from: Offset,
}

impl Progress {
    pub fn decode(checkpoint: &[u8]) -> Option<Self> {
        decode_prefix(checkpoint).ok().map(|(.., progress)| progress)
    }

    /// Whether its offsets are those of this Broker's present log.
    pub fn is_of(&self, broker: &BrokerRoute) -> bool {
        self.broker == broker.uid && may_be_same_log(&self.incarnation, &broker.incarnation)
    }
}

/// What a partition's owner last said of it. A checkpoint starts with this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub progress: Progress,
    /// Only the Triggers of which there is something to say.
    pub triggers: Vec<TriggerReport>,
    /// The latest last.
    #[serde(skip)]
    pub cuts: Vec<LogCut>,
}

/// One Trigger on one partition. Times are in milliseconds since the Unix epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerReport {
    pub uid: Uid,
    /// Unsettled events before the head. Records that the Trigger has never been matched against,
    /// as after starting in the past, all count until they are read.
    pub backlog: u64,
    /// When the oldest of them was stored, if that is known.
    pub oldest: Option<u64>,
    /// The time and cause of the last failed attempt. Owners forget it after ten minutes.
    pub last_error: Option<(u64, String)>,
    /// All the records that retention has removed before the Trigger had settled them.
    pub missed: u64,
    /// From where its events are left in the log. It learns of a gap there only when it reads on.
    pub unread_from: Option<Offset>,
    pub hindrance: Option<Hindrance>,
}

/// Why a backlog is not being worked at full speed. Later ones are the graver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hindrance {
    /// So many events wait for retries that the lane takes no more.
    Full,
    /// Most attempts fail, so they are being spaced out.
    Failing,
    /// The subscriber or the dead-letter sink does not answer, and is only probed.
    Unreachable,
    /// Storage does not give the backlog, or does not take a dead letter. The last error says which.
    Storage,
}

impl Report {
    /// Also gives the revision that its owner had reached.
    pub fn with_revision(checkpoint: &[u8]) -> Option<(Self, Revision)> {
        let (_, cuts, (report, revision)): (_, _, (Self, _)) = decode_prefix(checkpoint).ok()?;
        Some((Self { cuts, ..report }, revision))
    }

    pub fn decode(checkpoint: &[u8]) -> Option<Self> {
        Self::with_revision(checkpoint).map(|(report, _)| report)
    }
}
