//! What all logs of a data folder share: threads, memory budgets, spare room and the lock.

use std::fs::File;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::pool::Pool;
use super::reserve::Reserve;
use super::tail::TailCache;
use crate::{Result, StorageError};

const WRITER_THREADS: usize = 4;
const READER_THREADS: usize = 2;
const CHECKPOINT_THREADS: usize = 4;
/// Bytes accepted for writing and not yet synced. Appends beyond it wait their turn.
const MAX_PENDING_BYTES: usize = 16 * 1024 * 1024;

pub(super) struct Disk {
    pub writers: Pool,
    pub readers: Pool,
    pub checkpointers: Pool,
    /// Creates, changes and deletes logs, one at a time.
    pub manager: Pool,
    pub tail_cache: TailCache,
    pub spare_room: Reserve,
    pending_bytes: Semaphore,
    /// Kept here because whatever can still write holds the `Disk`.
    lock: Mutex<Option<File>>,
}

impl Disk {
    pub(super) fn start(lock: File, spare_room: Reserve) -> Result<Self> {
        Ok(Self {
            writers: Pool::start("log-write", WRITER_THREADS)?,
            readers: Pool::start("log-read", READER_THREADS)?,
            checkpointers: Pool::start("log-checkpoint", CHECKPOINT_THREADS)?,
            manager: Pool::start("log-manage", 1)?,
            tail_cache: TailCache::default(),
            spare_room,
            pending_bytes: Semaphore::new(MAX_PENDING_BYTES),
            lock: Mutex::new(Some(lock)),
        })
    }

    /// Waits for room to buffer `bytes`. More than the whole budget takes all of it.
    pub(super) async fn reserve(&self, bytes: usize) -> Result<SemaphorePermit<'_>> {
        let permits = bytes.min(MAX_PENDING_BYTES) as u32;
        self.pending_bytes.acquire_many(permits).await.map_err(|_| closed())
    }

    /// Gives back the room of reservations that were forgotten.
    pub(super) fn release(&self, permits: usize) {
        self.pending_bytes.add_permits(permits);
    }

    pub(super) fn unlock(&self) {
        self.lock.lock().take();
    }
}

pub(super) fn closed() -> StorageError {
    StorageError::Unavailable("the embedded log is closed".into())
}
