//! Group commit: appends gather in one buffer, which takes one write and one sync.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use switchyard_model::{NewRecord, Offset};
use tokio::runtime::Handle;
use tokio::sync::{SemaphorePermit, SetOnce};

use super::pace::Pace;
use super::{Content, Partition};
use crate::Result;
use crate::embedded::files::AtPath;
use crate::embedded::recovery::Active;
use crate::embedded::segment::Segment;
use crate::embedded::{frame, now_millis};

/// The most that a new group allocates before it needs to.
const MAX_INITIAL_GROUP_BYTES: usize = 256 * 1024;

/// The group's first offset, or why it was not stored.
type Outcome = Arc<SetOnce<Result<Offset>>>;

/// Records that wait for the same write.
pub(super) struct Group {
    frames: Vec<u8>,
    records: u64,
    appends: usize,
    /// Its share of the budget of pending bytes.
    permits: usize,
    outcome: Outcome,
    runtime: Handle,
}

/// An append that is on its way to disk, whether or not anyone waits for it.
pub(in crate::embedded) struct Receipt {
    outcome: Outcome,
    /// The records in the group up to and including this append's.
    records: u64,
}

impl Receipt {
    /// Waits for the sync and returns the offset after the append's last record.
    pub(in crate::embedded) async fn durable(self) -> Result<Offset> {
        Ok(self.outcome.wait().await.clone()? + self.records)
    }
}

/// When the last segment takes more, and what must be mended first.
pub(super) struct Writer {
    /// Its file may not exist, or not durably.
    pub(super) missing: bool,
    /// A failed write may have left bytes past its end.
    overhang: bool,
    pace: Pace,
}

impl Writer {
    pub(super) fn new(segment_exists: bool) -> Self {
        Self { missing: !segment_exists, overhang: false, pace: Pace::default() }
    }
}

/// Wakes a group's appenders and the readers when dropped.
struct Announcement {
    partition: Arc<Partition>,
    outcome: Outcome,
    result: Result<Offset>,
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let _ = self.outcome.set(self.result.clone());
        self.partition.changed.notify_waiters();
    }
}

impl Partition {
    pub(in crate::embedded) fn is_busy(&self) -> bool {
        self.state.lock().scheduled
    }

    /// Copies the records into the pending group, which takes over their `reservation`.
    pub(in crate::embedded) fn enqueue<'a>(
        self: &Arc<Self>,
        records: impl Iterator<Item = &'a NewRecord>,
        reservation: Option<SemaphorePermit<'_>>,
    ) -> Result<Receipt> {
        let mut state = self.state.lock();
        state.check_in_use()?;
        let capacity = state.last_group_bytes.min(MAX_INITIAL_GROUP_BYTES);
        let group = state.pending.get_or_insert_with(|| Group {
            frames: Vec::with_capacity(capacity),
            records: 0,
            appends: 0,
            permits: 0,
            outcome: Outcome::default(),
            runtime: Handle::current(),
        });
        for record in records {
            frame::push(&mut group.frames, record);
            group.records += 1;
        }
        group.appends += 1;
        if let Some(reservation) = reservation {
            group.permits += reservation.num_permits();
            reservation.forget();
        }
        let receipt = Receipt { outcome: group.outcome.clone(), records: group.records };
        let was_scheduled = std::mem::replace(&mut state.scheduled, true);
        drop(state);
        if !was_scheduled {
            self.clone().schedule();
        }
        Ok(receipt)
    }

    /// Each partition is queued at most once, which bounds the writers' queue.
    fn schedule(self: Arc<Self>) {
        let disk = self.disk.clone();
        disk.writers.submit(move || self.take_turn());
    }

    /// Writes groups until there are none, or another partition needs the thread.
    fn take_turn(self: Arc<Self>) {
        loop {
            let started = Instant::now();
            let interval = self.write_pending();
            let others_wait = self.disk.writers.backlog() > 0;
            if !others_wait {
                std::thread::sleep(interval.saturating_sub(started.elapsed()));
            }
            let mut state = self.state.lock();
            if state.pending.is_none() {
                state.scheduled = false;
                return;
            }
            drop(state);
            if others_wait {
                return self.schedule();
            }
        }
    }

    /// Returns how long after its start the next group should start.
    pub(super) fn write_pending(self: &Arc<Self>) -> Duration {
        let mut writer = self.writer.lock();
        let Some(mut group) = self.state.lock().pending.take() else { return Duration::ZERO };
        let interval = writer.pace.after(group.appends, group.frames.len());
        let write = || self.write(&mut writer, &mut group.frames);
        let result = match self.content {
            Content::Events => self.disk.spare_room.outside(write),
            Content::Journal => self.disk.spare_room.within(write),
        };
        if result.is_ok() {
            self.publish(group.frames);
        }
        self.disk.release(group.permits);
        // Waking the appenders from inside the runtime takes one cross-thread wake-up, not one
        // each. A runtime that has stopped drops the task, which announces just as well.
        let announcement = Announcement { partition: self.clone(), outcome: group.outcome, result };
        group.runtime.spawn(async move { drop(announcement) });
        interval
    }

    fn write(&self, writer: &mut Writer, frames: &mut [u8]) -> Result<Offset> {
        if self.state.lock().active.end.position >= self.content.segment_bytes() {
            self.roll(writer)?;
        }
        self.mend(writer)?;
        let (segment, end, last_timestamp) = {
            let state = self.state.lock();
            (state.last_segment, state.active.end, state.active.last_timestamp)
        };
        // Searches by time rely on timestamps that never fall, whatever the clock does.
        frame::seal(frames, self.salt, end.offset, now_millis().max(last_timestamp));

        let path = segment.path(&self.dir);
        let file = File::options().write(true).open(&path).at(&path)?;
        if let Err(error) = file.write_all_at(frames, end.position).and_then(|()| file.sync_data())
        {
            writer.overhang = true;
            // The next write tries again if this fails too.
            let _ = self.mend(writer);
            return Err(error).at(&path);
        }
        Ok(end.offset)
    }

    /// Shows a synced group to readers.
    fn publish(&self, frames: Vec<u8>) {
        let mut state = self.state.lock();
        let first = state.active.end.offset;
        frame::split(&frames).for_each(|(header, _)| state.active.extend(&header));
        state.last_group_bytes = frames.len();
        let offsets = first..state.active.end.offset;
        state.tail.push(offsets, self.disk.tail_cache.keep(frames));
    }

    /// Makes the last segment's file exist and end where its durable records do.
    pub(super) fn mend(&self, writer: &mut Writer) -> Result<()> {
        if writer.missing {
            let segment = self.state.lock().last_segment;
            segment.create(&self.dir)?;
            writer.missing = false;
        }
        if writer.overhang {
            let (path, len) = {
                let state = self.state.lock();
                (state.last_segment.path(&self.dir), state.active.end.position)
            };
            let file = File::options().write(true).open(&path).at(&path)?;
            file.set_len(len).and_then(|()| file.sync_data()).at(&path)?;
            writer.overhang = false;
        }
        Ok(())
    }

    /// Closes the last segment, which holds records, and starts another.
    pub(super) fn roll(&self, writer: &mut Writer) -> Result<()> {
        self.mend(writer)?;
        let mut state = self.state.lock();
        let next = Segment {
            base: state.active.end.offset,
            previous_timestamp: state.active.last_timestamp,
        };
        state.closed_bytes += state.active.end.position;
        let closed = std::mem::replace(&mut state.last_segment, next);
        let index = std::mem::replace(&mut state.active, Active::empty(next)).index;
        state.closed_segments.push_back(closed);
        drop(state);
        closed.store_index(&self.dir, &index, self.salt);
        writer.missing = true;
        self.mend(writer)
    }
}
