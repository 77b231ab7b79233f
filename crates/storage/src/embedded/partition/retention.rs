//! Removing a partition's oldest segments, by age or by offset.

use std::time::Duration;

use parking_lot::MutexGuard;
use switchyard_model::Offset;

use super::{Partition, State};
use crate::Result;
use crate::embedded::files;
use crate::embedded::segment::Segment;

impl State {
    /// Whether the oldest segment may go, which `may_start` judges by the one after it.
    fn can_drop_oldest(&self, may_start: &impl Fn(Segment) -> bool) -> bool {
        self.retired.is_none() && !self.closed_segments.is_empty() && may_start(self.segment(1))
    }
}

impl Partition {
    /// Removes segments whose records are all older than `retention`. The last segment is closed
    /// once its first record is half that old, so that a quiet log expires too.
    pub(in crate::embedded) fn expire(&self, retention: Duration, now: u64) -> Result<()> {
        let retention = u64::try_from(retention.as_millis()).unwrap_or(u64::MAX);
        let expired = |next: Segment| next.previous_timestamp < now.saturating_sub(retention);
        let aged = |state: &State| {
            let first = state.active.index.first_timestamp();
            first.is_some_and(|first| first < now.saturating_sub(retention / 2))
        };
        let state = self.state.lock();
        if self.damage.is_some() || !(aged(&state) || state.can_drop_oldest(&expired)) {
            return Ok(());
        }
        drop(state);

        // Removal comes first, because on a full disk it makes the room that the rest needs.
        self.drop_oldest(&expired)?;
        let mut writer = self.writer.lock();
        let state = self.state.lock();
        let due = state.retired.is_none() && aged(&state);
        drop(state);
        if due {
            self.roll(&mut writer)?;
        }
        drop(writer);
        self.drop_oldest(&expired)
    }

    /// Removes the closed segments that lie wholly before `offset`.
    pub(in crate::embedded) fn truncate(&self, offset: Offset) -> Result<()> {
        self.check_sound()?;
        self.state.lock().check_in_use()?;
        self.drop_oldest(&|next| next.base <= offset)
    }

    fn drop_oldest(&self, may_start: &impl Fn(Segment) -> bool) -> Result<()> {
        let mut writer = self.writer.lock();
        while self.state.lock().can_drop_oldest(may_start) {
            // Some file must always remain to say which offset comes next.
            if writer.missing && self.state.lock().closed_segments.len() == 1 {
                self.mend(&mut writer)?;
            }
            let Some(oldest) = self.state.lock().closed_segments.pop_front() else { break };
            let size = oldest.size(&self.dir);
            if let Err(error) = oldest.remove(&self.dir) {
                self.state.lock().closed_segments.push_front(oldest);
                return Err(error);
            }
            let mut state = self.state.lock();
            state.closed_bytes = state.closed_bytes.saturating_sub(size);
            drop(state);
            // One at a time, so that a power cut cannot bring back a segment before a hole.
            files::sync_dir(&self.dir)?;
            // Appends need not wait for a long run of removals.
            MutexGuard::bump(&mut writer);
        }
        Ok(())
    }
}
