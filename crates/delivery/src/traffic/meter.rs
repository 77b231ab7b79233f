//! Counting a Trigger's attempts between two digests.

use std::sync::Arc;

use parking_lot::Mutex;
use switchyard_model::Uid;

use super::digest::{Counts, MAX_ERROR_BYTES};
use crate::attempt::Outcome;
use crate::clock::wall_time;

/// `None` until something is counted, and again once that is drained.
type Cell = Arc<Mutex<Option<Counts>>>;

/// The meters that hold counts, so that idle Triggers are never visited.
static ACTIVE: Mutex<Vec<(Uid, Cell)>> = Mutex::new(Vec::new());

#[derive(Default)]
pub(crate) struct Meter(Cell);

impl Meter {
    /// Notes the end of an attempt with so many events, at the subscriber or as dead letters.
    pub(crate) fn note(&self, trigger: &Uid, outcome: &Outcome, events: usize, is_letter: bool) {
        let mut cell = self.0.lock();
        let counts = cell.get_or_insert_with(|| self.activate(trigger));
        if outcome.is_settled() {
            let count = if is_letter { &mut counts.dead_lettered } else { &mut counts.delivered };
            *count = count.saturating_add(events.try_into().unwrap_or(u32::MAX));
        } else if let Some(mut error) = outcome.error() {
            counts.failed = counts.failed.saturating_add(1);
            error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
            counts.last_error = Some((wall_time(), error));
        }
    }

    /// Shows among the Trigger's last errors, though no attempt failed. It displaces no failure.
    pub(crate) fn remark(&self, trigger: &Uid, remark: String) {
        let mut cell = self.0.lock();
        let counts = cell.get_or_insert_with(|| self.activate(trigger));
        counts.last_error.get_or_insert((wall_time(), remark));
    }

    fn activate(&self, trigger: &Uid) -> Counts {
        ACTIVE.lock().push((trigger.clone(), self.0.clone()));
        Counts::default()
    }
}

pub(super) fn drain() -> Vec<(Uid, Counts)> {
    let active = std::mem::take(&mut *ACTIVE.lock());
    active.into_iter().filter_map(|(uid, cell)| Some((uid, cell.lock().take()?))).collect()
}
