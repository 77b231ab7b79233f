//! One partition of a source, while it is this process's.

use std::sync::Arc;
use std::thread::Thread;

use parking_lot::Mutex;
use switchyard_event::kafka_wrapping::RawRecord;
use tokio_util::sync::CancellationToken;

use super::fetchers::Lease;
use crate::kafka::cluster::Cluster;
use crate::kafka::foreign_groups;
use crate::kafka::group::Partition;
use crate::kafka::tail::Tail;
use crate::{Offset, Result};

/// Dropping it commits the offset last settled, and lets the partition move.
pub struct PartitionClaim {
    pub topic: String,
    pub partition: u32,
    /// Cancelled when the claim must be dropped, within [`crate::Grant::RELEASE_DEADLINE`].
    pub revoked: CancellationToken,
    tail: Tail<RawRecord>,
    /// Where to read next, once the group has said.
    next: Option<Offset>,
    progress: Arc<Mutex<Progress>>,
    origin: Arc<Origin>,
    steward: Thread,
}

/// What the claims of one member share.
pub(super) struct Origin {
    pub(super) cluster: Arc<Cluster>,
    pub(super) lease: Lease,
    pub(super) group: Arc<str>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) settled: Option<Offset>,
    pub(super) released: bool,
}

pub struct RawBatch {
    pub records: Vec<RawRecord>,
    /// The offset after these.
    pub next: Offset,
    /// How many offsets retention removed before they were read.
    pub missed: u64,
}

impl PartitionClaim {
    /// Called on the thread that is to be woken at its release.
    pub(super) fn new(
        origin: Arc<Origin>,
        (topic, partition): Partition,
        progress: Arc<Mutex<Progress>>,
    ) -> Self {
        Self {
            tail: origin.lease.open(&topic, partition),
            topic,
            partition,
            revoked: CancellationToken::new(),
            next: None,
            progress,
            origin,
            steward: std::thread::current(),
        }
    }

    /// Waits for the next records, first those at the group's offset. Safe to cancel.
    pub async fn read(&mut self) -> Result<RawBatch> {
        let from = match self.next {
            Some(next) => next,
            None => self.start().await?,
        };
        self.next = Some(from);
        let chunk = self.tail.read_from(from).await?;
        self.next = Some(chunk.next);
        let missed = chunk.start.saturating_sub(from);
        Ok(RawBatch { records: chunk.items, next: chunk.next, missed })
    }

    /// Says that every record before `offset` is dealt with. The group hears within a second.
    pub fn settle(&self, offset: Offset) {
        self.progress.lock().settled = Some(offset);
    }

    async fn start(&self) -> Result<Offset> {
        let Origin { cluster, group, .. } = &*self.origin;
        let committed = foreign_groups::committed(cluster, &self.topic, group).await?;
        match committed.get(&self.partition) {
            Some(&offset) => Ok(offset),
            None => Ok(cluster.partition_bounds(&self.topic, self.partition).await?.start),
        }
    }
}

impl Drop for PartitionClaim {
    fn drop(&mut self) {
        self.progress.lock().released = true;
        self.steward.unpark();
    }
}
