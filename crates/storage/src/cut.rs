//! A log can lose its tail, and then gives the lost offsets to new records. Kafka does so after a
//! power cut or an unclean election. A reader finds that out by remembering more than its offset.

use serde::{Deserialize, Serialize};

use crate::{Offset, Result, Storage};

/// Kafka's count of a partition's elections, which each record carries. A node that restarts is
/// elected anew, so records written after a cut have a later epoch than those lost. It is -1 on a
/// cluster that keeps none.
pub type LeaderEpoch = i32;

/// Where a reader is, and what it knows of the records before that. Checkpoints store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The next offset to read.
    pub offset: Offset,
    /// No record before `offset` had a later one.
    pub epoch: Option<LeaderEpoch>,
    /// The offset and timestamp of the last record read, for when the epoch cannot tell.
    pub last_record: Option<(Offset, u64)>,
}

impl Position {
    /// With nothing known of the records before it.
    pub fn at(offset: Offset) -> Self {
        Self { offset, ..Self::default() }
    }
}

/// The log no longer holds what a reader had passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    /// The first offset lost. Records from here on are new.
    pub at: Offset,
    /// The last epoch before the cut, unless the records after it may have that one too.
    pub epoch: Option<LeaderEpoch>,
    /// The log's now. It differs if the whole log was deleted and made again.
    pub incarnation: String,
}

/// What a reader finds at its position.
#[derive(Debug)]
pub enum Found<T> {
    Records(T),
    Cut(Cut),
}

/// Takes offsets of a log, with the leader epoch that each partition had meanwhile. A record of a
/// later epoch was stored after they were taken, whatever its own offset.
pub async fn with_epochs<T, F: Future<Output = Result<T>>>(
    storage: &dyn Storage,
    log: &str,
    take_offsets: impl Fn() -> F,
) -> Result<(T, Vec<LeaderEpoch>)> {
    let mut epochs = storage.leader_epochs(log).await?;
    loop {
        let offsets = take_offsets().await?;
        let before = std::mem::replace(&mut epochs, storage.leader_epochs(log).await?);
        if before == epochs {
            return Ok((offsets, epochs));
        }
    }
}

/// Whether an incarnation tells a log from its namesakes. A topic with no id gives all zeros.
pub fn is_topic_id(incarnation: &str) -> bool {
    incarnation.contains(|c| !matches!(c, '0' | '-'))
}

/// Whether two incarnations can be of one log. No id means unknown: an upgrade of the cluster
/// gives ids to topics that had none.
pub fn may_be_same_log(one: &str, other: &str) -> bool {
    one == other || !is_topic_id(one) || !is_topic_id(other)
}
