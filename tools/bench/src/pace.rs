//! Keeps a schedule on a thread. The runtime's timers are up to a millisecond late, which would
//! count as the Broker's latency.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

/// Yields each request's due time when it comes, and at once if it has passed.
pub(crate) fn on_schedule(per_second: f64, time: Range<Instant>) -> impl Iterator<Item = Instant> {
    drop_timer_slack();
    schedule(per_second, time)
        .inspect(|due| thread::sleep(due.saturating_duration_since(Instant::now())))
}

fn schedule(per_second: f64, time: Range<Instant>) -> impl Iterator<Item = Instant> {
    let due = move |number: u64| time.start + Duration::from_secs_f64(number as f64 / per_second);
    (0..).map(due).take_while(move |due| *due < time.end)
}

/// Linux lets a thread's sleep run 50 µs over unless told otherwise.
fn drop_timer_slack() {
    let this = fs::read_link("/proc/thread-self").unwrap_or_default();
    if let Some(id) = this.file_name() {
        let _ = fs::write(Path::new("/proc").join(id).join("timerslack_ns"), "1");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_that_is_no_whole_number_does_not_drift() {
        let start = Instant::now();
        let mut dues = schedule(3000.0, start..start + Duration::from_secs(11));
        assert_eq!(dues.nth(30_000), Some(start + Duration::from_secs(10)));
        assert_eq!(dues.count(), 2_999);
    }
}
