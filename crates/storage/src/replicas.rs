//! The processes that share an installation's storage, and what each can read.

/// Counts the releases that stored something which earlier ones cannot read or obey.
pub type ReaderVersion = u32;

/// This release's.
pub const READER_VERSION: ReaderVersion = 2;
/// That of the first release, whose processes do not say theirs.
pub const FIRST_READER_VERSION: ReaderVersion = 1;

/// A running process. One may be listed more than once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    /// Its address, as the storage sees it.
    pub host: String,
    pub version: ReaderVersion,
}
