//! The processes that share an installation's storage, and their leader.

use switchyard_model::ReaderVersion;
use tokio_util::sync::{CancellationToken, DropGuard};

/// A running process. One may be listed more than once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    /// Its address, as the storage sees it.
    pub host: String,
    pub version: ReaderVersion,
}

/// Being the leader. Dropping it resigns.
pub struct Leadership {
    /// Cancelled when this process may no longer be the leader.
    pub lost: CancellationToken,
    pub resign: DropGuard,
}
