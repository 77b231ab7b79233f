//! An ordered log of small entries that every process can follow.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use switchyard_model::Offset;

use crate::Result;

/// The longest journal entry, in bytes, which Kafka takes at its default settings.
pub const MAX_JOURNAL_ENTRY: usize = 512 * 1024;

/// One partition of opaque entries, kept until truncated.
#[async_trait]
pub trait Journal: Send + Sync + 'static {
    /// Appends entries in order, durably, and returns the offset of the last. After a failure any
    /// of them may be there. No entry is longer than [`MAX_JOURNAL_ENTRY`].
    async fn append(&self, entries: Vec<Bytes>) -> Result<Offset>;

    /// Waits for entries at or after `offset` (or the first retained) and returns a bounded
    /// number, with their offsets. Serves one reader at a time. Safe to cancel. Fails with
    /// [`Lost`](crate::StorageError::Lost) if entries that it returned before have been cut off.
    async fn read_from(&self, offset: Offset) -> Result<Vec<(Offset, Bytes)>>;

    /// The first retained offset and the one after the last entry, fresh from the source.
    async fn bounds(&self) -> Result<Range<Offset>>;

    /// Lets go of entries before `offset`. Some may stay.
    async fn truncate(&self, offset: Offset) -> Result<()>;

    /// Whether others may be able to read its entries, and there is no key to seal them with.
    fn lacks_sealing_key(&self) -> bool {
        false
    }

    /// Resolves once entries that were read from here should be written again and truncated,
    /// because they are in clear or under a former key. Safe to cancel.
    async fn needs_resealing(&self) {
        std::future::pending().await
    }
}
