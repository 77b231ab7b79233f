//! How many untried events a Trigger has use for. Each is an entry in every checkpoint, so a slow
//! Trigger that held all its share of memory allows would cost its neighbours time.

use switchyard_delivery::clock::Millis;

/// The pace is measured over this long, and the Trigger may hold what it starts in `HORIZON`.
const PERIOD: Millis = 250;
const HORIZON: Millis = 2_000;
/// Enough to make a read worth its cost.
const LEAST: usize = 256;
const LEAST_PER_LANE: usize = 64;

#[derive(Default)]
pub(super) struct PrefetchLimit {
    /// `None` until events have waited for a whole period, so that a burst is taken whole.
    events: Option<usize>,
    period_began: Option<Millis>,
    started: usize,
}

impl PrefetchLimit {
    pub(super) fn count_started(&mut self, events: usize) {
        self.started += events;
    }

    pub(super) fn review(&mut self, now: Millis) {
        let elapsed = now.saturating_sub(*self.period_began.get_or_insert(now));
        if elapsed >= PERIOD {
            let started = std::mem::take(&mut self.started);
            self.events = Some(started.saturating_mul(HORIZON as usize) / elapsed as usize);
            self.period_began = Some(now);
        }
    }

    pub(super) fn per_lane(&self, lanes: usize, batch_size: usize) -> usize {
        self.events.map_or(usize::MAX, |events| {
            let events = events.max(self.started * 2).max(LEAST);
            (events / lanes.max(1)).max(LEAST_PER_LANE).max(batch_size * 2)
        })
    }
}
