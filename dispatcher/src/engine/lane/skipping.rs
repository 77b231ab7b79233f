//! Giving up a lane's events before an offset. Those left in the log are read, to count them.

use switchyard_model::Offset;

use super::Lane;

impl Lane {
    /// Runs `change` with events before `before` skipped, and returns how many were.
    pub(in crate::engine) fn skipping(
        &mut self,
        before: Offset,
        change: impl FnOnce(&mut Self),
    ) -> u64 {
        self.skip_before = before;
        change(self);
        // The change may have replaced the lane.
        self.skip_before = before;
        std::mem::take(&mut self.skipped)
    }

    /// Skips the entries at rest. One in flight is skipped if its attempt fails.
    pub(in crate::engine) fn skip_entries(&mut self) {
        self.skipped += self.cursor.discard_before(self.skip_before);
    }

    /// Where to read for events to skip, which needs no room.
    pub(in crate::engine) fn next_skipped(&self) -> Option<Offset> {
        let places = self.unread.lowest().into_iter().chain(self.first_released());
        places.filter(|&from| from < self.skip_before).min()
    }

    /// The lowest offset that the lane has not settled.
    pub(in crate::engine) fn floor(&self) -> Option<Offset> {
        self.cursor.first().into_iter().chain(self.rematch_from()).min()
    }
}
