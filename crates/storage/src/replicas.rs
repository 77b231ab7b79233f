//! The processes that share an installation's storage, and what each can read.

use switchyard_model::ReaderVersion;

/// A running process. One may be listed more than once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    /// Its address, as the storage sees it.
    pub host: String,
    pub version: ReaderVersion,
}
