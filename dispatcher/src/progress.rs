//! The start of a checkpoint, which tells the controller how far a partition has come.

use serde::{Deserialize, Serialize};
use switchyard_routing::{Revision, Uid};
use switchyard_storage::Offset;

use crate::checkpoint;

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
        checkpoint::decode_prefix(checkpoint).ok()
    }
}
