//! A replicated map on a [`Journal`](crate::Journal): one writer commits, any process follows.
//!
//! A journal cannot refuse a deposed writer, so fencing is decided by whoever reads it. A writer
//! begins with a claim, whose offset is its epoch, and what an earlier epoch writes after that
//! claim does not count. A journal that loses entries is restored under a higher number.

mod cursor;
mod entry;
mod loss;
mod reader;
mod writer;

use bytes::Bytes;

pub use entry::MAX_BYTES;
pub use reader::LedgerReader;
pub use writer::LedgerWriter;

/// A key and its new value, or `None` to remove it.
pub type Change = (String, Option<Bytes>);

/// Changes that take effect together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// Starts at 1 and rises by one, except at a reset.
    pub number: u64,
    /// These are all the entries: drop any others. Only for a reader that lacks earlier commits.
    pub reset: bool,
    pub changes: Vec<Change>,
}

/// For `tools/fuzz`: reads the input as an entry and as a commit's changes.
pub(crate) fn fuzz_entry(input: &[u8]) {
    drop(entry::Entry::decode(0, Bytes::copy_from_slice(input)));
    entry::decode_changes(input);
}
