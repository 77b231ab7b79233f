//! One partition: a folder of segments, of which the last takes appends.

mod append;
mod pace;
mod read;
mod retention;

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use switchyard_model::Offset;
use tokio::sync::Notify;

use super::checkpoint::CheckpointFiles;
use super::disk::Disk;
use super::frame::Salt;
use super::recovery::{self, Active};
use super::segment::Segment;
use super::tail::Tail;
use crate::{Result, StorageError};
pub(super) use append::Receipt;
use append::{Group, Writer};

#[derive(Clone, Copy)]
pub(super) enum Content {
    Events,
    Journal,
}

impl Content {
    /// A segment that has reached this size is closed.
    fn segment_bytes(self) -> u64 {
        match self {
            // Start-up reads the last segment of each partition, so segments stay modest.
            Self::Events => 16 * 1024 * 1024,
            // Truncation removes whole segments, so a journal's are small.
            Self::Journal => 128 * 1024,
        }
    }
}

pub(super) struct Partition {
    dir: PathBuf,
    salt: Salt,
    content: Content,
    disk: Arc<Disk>,
    /// Found in the last segment at start-up. What lies before it can be read; nothing changes.
    damage: Option<StorageError>,
    /// Held while segments change, and taken before `state`.
    writer: Mutex<Writer>,
    /// Never held across file work.
    state: Mutex<State>,
    /// Signals new durable records, and retirement.
    changed: Notify,
    pub checkpoint: CheckpointFiles,
}

struct State {
    closed_segments: VecDeque<Segment>,
    /// The size of their files together.
    closed_bytes: u64,
    last_segment: Segment,
    /// Covers durable records only.
    active: Active,
    tail: Tail,
    pending: Option<Group>,
    /// The size of the last group, as a guess at the next.
    last_group_bytes: usize,
    /// A writer thread has this partition, or it is queued for one.
    scheduled: bool,
    /// The answer to every call once the log is deleted or closed.
    retired: Option<StorageError>,
}

impl State {
    fn check_in_use(&self) -> Result<()> {
        self.retired.clone().map_or(Ok(()), Err)
    }

    fn bounds(&self) -> Range<Offset> {
        self.segment(0).base..self.active.end.offset
    }

    /// The segment at this position, counting from the oldest.
    fn segment(&self, position: usize) -> Segment {
        self.closed_segments.get(position).copied().unwrap_or(self.last_segment)
    }
}

impl Partition {
    pub(super) fn open(
        dir: PathBuf,
        salt: Salt,
        content: Content,
        disk: Arc<Disk>,
    ) -> Result<Self> {
        let mut segments = Segment::list(&dir)?;
        let last = segments.pop();
        let (active, damage) = match last {
            Some(segment) => recovery::recover(&dir, segment, salt)?,
            None => (Active::empty(Segment::default()), None),
        };
        let state = State {
            closed_bytes: segments.iter().map(|segment| segment.size(&dir)).sum(),
            closed_segments: segments.into(),
            last_segment: last.unwrap_or_default(),
            active,
            tail: Tail::default(),
            pending: None,
            last_group_bytes: 0,
            scheduled: false,
            retired: None,
        };
        Ok(Self {
            checkpoint: CheckpointFiles::new(dir.clone()),
            dir,
            salt,
            content,
            disk,
            damage,
            writer: Mutex::new(Writer::new(last.is_some())),
            state: Mutex::new(state),
            changed: Notify::new(),
        })
    }

    pub(super) fn check_sound(&self) -> Result<()> {
        self.damage.clone().map_or(Ok(()), Err)
    }

    pub(super) fn bounds(&self) -> Result<Range<Offset>> {
        self.check_sound()?;
        let state = self.state.lock();
        state.check_in_use()?;
        Ok(state.bounds())
    }

    pub(super) fn stored_bytes(&self) -> u64 {
        let state = self.state.lock();
        state.closed_bytes + state.active.end.position
    }

    /// Finishes pending writes and fails later calls with `reason`. After this it changes no file.
    pub(super) fn retire(self: &Arc<Self>, reason: &StorageError) {
        self.state.lock().retired = Some(reason.clone());
        self.write_pending();
        self.checkpoint.retire(reason);
        self.changed.notify_waiters();
    }
}
