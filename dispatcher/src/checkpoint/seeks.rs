//! Replays and skips as they are saved.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use switchyard_model::Offset;

/// The unfinished replays and the counts of skips, for one Trigger on one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seeks {
    /// The first has the lane, and the others wait for it.
    pub(crate) replays: VecDeque<Replay>,
    pub(crate) skips: Skips,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replay {
    pub(crate) number: u64,
    pub(crate) offsets: Range<Offset>,
    /// Set by a skip that came after it.
    pub(crate) skip_before: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Skips {
    /// From the first unsettled offset at the first skip, to the furthest end of any.
    pub(crate) covered: Range<Offset>,
    /// The last skip's number, and the events skipped since it came.
    pub(crate) number: u64,
    pub(crate) events: u64,
    pub(crate) all_events: u64,
}

impl Seeks {
    /// Where the lane of the replay ends.
    pub(crate) fn replay_end(&self) -> Offset {
        self.replays.front().map_or(0, |replay| replay.offsets.end)
    }

    /// The records of the replays that wait.
    pub(crate) fn waiting(&self) -> u64 {
        self.replays.iter().skip(1).map(|it| it.offsets.end - it.offsets.start).sum()
    }
}
