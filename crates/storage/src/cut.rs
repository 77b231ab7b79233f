//! A log can lose its tail, and then gives the lost offsets to new records. Kafka does so after a
//! power cut or an unclean election. A reader finds that out by remembering more than its offset.

use switchyard_model::{LeaderEpoch, Offset};

/// The log no longer holds what a reader had passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    /// The first offset lost. Records from here on are new.
    pub at: Offset,
    /// The last epoch before the cut, unless the records after it may have that one too.
    pub epoch: Option<LeaderEpoch>,
    /// The log's present incarnation. It differs if the whole log was deleted and made again.
    pub incarnation: String,
}

/// What a reader finds at its position.
#[derive(Debug)]
pub enum Found<T> {
    Records(T),
    Cut(Cut),
}
