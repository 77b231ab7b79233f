//! A level that drains with time.

use switchyard_delivery::clock::Millis;

#[derive(Default)]
pub(super) struct LeakyBucket {
    level: f64,
    at: Millis,
}

impl LeakyBucket {
    /// The level after draining at `per_second` since it was last asked for.
    pub(super) fn level(&mut self, per_second: f64, now: Millis) -> f64 {
        let drained = now.saturating_sub(self.at) as f64 * per_second / 1000.0;
        (self.level, self.at) = ((self.level - drained).max(0.0), now);
        self.level
    }

    /// Replaces the level that was just asked for.
    pub(super) fn set(&mut self, level: f64) {
        self.level = level.max(0.0);
    }

    /// When the level will be down to `allowed`, if it is above it now.
    pub(super) fn down_to(&mut self, allowed: f64, per_second: f64, now: Millis) -> Option<Millis> {
        let excess = self.level(per_second, now) - allowed;
        (excess > 0.0).then(|| now.saturating_add((excess * 1000.0 / per_second).ceil() as Millis))
    }
}
