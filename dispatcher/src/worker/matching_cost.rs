//! Keeping slow filters from holding up the thread, which other Brokers share.

use std::time::{Duration, Instant};

use switchyard_runtime::step_aside_if;

/// Matching at the head pauses after this long. What cannot pause and may take longer steps aside.
const SLICE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct MatchingCost {
    /// It rises at once and falls slowly, as a few cheap records say little of the next.
    per_record: Duration,
}

impl MatchingCost {
    /// `matching` asks after each record whether to pause.
    pub(super) fn in_slice<T>(
        &mut self,
        matching: impl FnOnce(&mut dyn FnMut() -> bool) -> T,
    ) -> T {
        step_aside_if(self.per_record > SLICE, || {
            let (started, mut records) = (Instant::now(), 0);
            let matched = matching(&mut || {
                records += 1;
                started.elapsed() > SLICE
            });
            self.learn(started, records);
            matched
        })
    }

    pub(super) fn at_once<T>(&mut self, records: usize, matching: impl FnOnce() -> T) -> T {
        let records = u32::try_from(records).unwrap_or(u32::MAX);
        step_aside_if(self.per_record.saturating_mul(records) > SLICE, || {
            let started = Instant::now();
            let matched = matching();
            self.learn(started, records);
            matched
        })
    }

    fn learn(&mut self, started: Instant, records: u32) {
        if let Some(each) = started.elapsed().checked_div(records) {
            self.per_record = each.max(self.per_record - self.per_record / 8);
        }
    }
}
