//! How fast a log grows, by the ends that the last samples saw.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use switchyard_model::Offset;
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(11);

#[derive(Clone, Default)]
pub(super) struct Inflow(VecDeque<(Instant, u64)>);

impl Inflow {
    pub(super) fn note(&mut self, bounds: Option<&[Range<Offset>]>) {
        self.0.retain(|(at, _)| at.elapsed() <= WINDOW);
        let ends = bounds.map(|all| all.iter().map(|it| it.end).fold(0, u64::saturating_add));
        self.0.extend(ends.map(|ends| (Instant::now(), ends)));
    }

    /// `None` until there are two recent samples.
    pub(super) fn per_second(&self) -> Option<f64> {
        let ((since, before), (until, after)) = (self.0.front()?, self.0.back()?);
        let seconds = until.duration_since(*since).as_secs_f64();
        (seconds > 0.0).then(|| after.saturating_sub(*before) as f64 / seconds)
    }
}
