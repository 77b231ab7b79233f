//! The way in for `tools/fuzz` to the reader of checkpoints.

use switchyard_model::progress::{Progress, Report};

use crate::checkpoint::Checkpoint;

/// What can be read can be saved and read again, and its first part alone tells the same.
pub fn checkpoint(input: &[u8]) {
    let (progress, report) = (Progress::decode(input), Report::decode(input));
    let Ok(checkpoint) = Checkpoint::decode(input) else { return };
    assert!(checkpoint.floor() <= checkpoint.report.progress.rematch_from);
    assert_eq!(progress.as_ref(), Some(&checkpoint.report.progress));
    assert_eq!(report.as_ref(), Some(&checkpoint.report));
    assert_eq!(Checkpoint::decode(&checkpoint.encode()).ok(), Some(checkpoint));
}
