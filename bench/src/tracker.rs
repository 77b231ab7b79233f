//! Follows each event from when it is due until it is both accepted and delivered.
//!
//! Finished events are forgotten, so memory follows the backlog and not the length of the run.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::plan::Routing;
use crate::report::Counts;

/// Distinct error texts that are kept; the rest are counted together.
const MAX_ERROR_KINDS: usize = 10;
const SIGNIFICANT_DIGITS: u8 = 3;

pub(crate) struct Tracker {
    routing: Routing,
    /// Events due in this time are the ones whose latency counts.
    measured: Range<Instant>,
    open: HashMap<u64, Open>,
    /// Open events that the Broker refused. They may arrive all the same, but are not awaited.
    refused: u64,
    paths: RandomState,
    counts: Counts,
    pub(crate) completed: u64,
    pub(crate) errors: BTreeMap<String, u64>,
    pub(crate) accept_micros: Histogram<u64>,
    pub(crate) delivery_micros: Histogram<u64>,
}

struct Open {
    due: Instant,
    answer: Answer,
    /// Hashes of the paths that have had the event.
    reached: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Awaited,
    Accepted,
    Refused,
}

impl Tracker {
    pub(crate) fn new(routing: Routing, measured: Range<Instant>) -> Self {
        let histogram = || Histogram::new(SIGNIFICANT_DIGITS).expect("a valid precision");
        Self {
            routing,
            measured,
            open: HashMap::new(),
            refused: 0,
            paths: RandomState::new(),
            counts: Counts::default(),
            completed: 0,
            errors: BTreeMap::new(),
            accept_micros: histogram(),
            delivery_micros: histogram(),
        }
    }

    /// Numbers the next event.
    pub(crate) fn begin(&mut self, due: Instant) -> u64 {
        let number = self.counts.sent;
        self.counts.sent += 1;
        self.open.insert(number, Open { due, answer: Answer::Awaited, reached: Vec::new() });
        number
    }

    /// Returns whether this finished the event: a delivery can overtake the Broker's answer.
    pub(crate) fn accepted(&mut self, number: u64, now: Instant) -> bool {
        let Some(event) = self.open.get_mut(&number) else { return false };
        event.answer = Answer::Accepted;
        self.counts.accepted += 1;
        if self.measured.contains(&event.due) {
            record(&mut self.accept_micros, now - event.due);
        }
        self.finish_if_complete(number)
    }

    pub(crate) fn refused(&mut self, number: u64, cause: String) {
        if let Some(event) = self.open.get_mut(&number) {
            event.answer = Answer::Refused;
            self.refused += 1;
        }
        self.error(cause, 1);
    }

    /// Returns whether this finished the event.
    pub(crate) fn delivered(&mut self, number: u64, path: &str, now: Instant) -> bool {
        if number >= self.counts.sent || !self.routing.allows(number, path) {
            self.error("an event reached a Trigger that it was not meant for".into(), 1);
            return false;
        }
        let path = self.paths.hash_one(path);
        let fan_out = self.routing.fan_out;
        let expects = |event: &&mut Open| {
            (event.reached.len() as u64) < fan_out && !event.reached.contains(&path)
        };
        let Some(event) = self.open.get_mut(&number).filter(expects) else {
            self.counts.duplicates += 1;
            return false;
        };
        event.reached.push(path);
        self.counts.delivered += 1;
        if self.measured.contains(&event.due) {
            record(&mut self.delivery_micros, now - event.due);
        }
        self.finish_if_complete(number)
    }

    fn finish_if_complete(&mut self, number: u64) -> bool {
        let complete = self.open.get(&number).is_some_and(|event| {
            event.answer == Answer::Accepted && event.reached.len() as u64 == self.routing.fan_out
        });
        if complete {
            self.open.remove(&number);
            self.completed += 1;
        }
        complete
    }

    pub(crate) fn error(&mut self, mut cause: String, times: u64) {
        if times == 0 {
            return;
        }
        if self.errors.len() >= MAX_ERROR_KINDS && !self.errors.contains_key(&cause) {
            cause = "other errors".into();
        }
        *self.errors.entry(cause).or_default() += times;
        self.counts.errors += times;
    }

    pub(crate) fn error_count(&self) -> u64 {
        self.counts.errors
    }

    /// Events that still await an answer or a delivery.
    pub(crate) fn outstanding(&self) -> u64 {
        self.open.len() as u64 - self.refused
    }

    /// Ends the run: what is still outstanding is lost, or an error if it was never accepted.
    pub(crate) fn close(&mut self) -> Counts {
        let mut unanswered = 0;
        for (_, event) in self.open.drain() {
            match event.answer {
                Answer::Awaited => unanswered += 1,
                Answer::Accepted => {
                    self.counts.lost += self.routing.fan_out - event.reached.len() as u64
                }
                Answer::Refused => {}
            }
        }
        self.refused = 0;
        self.error("the Broker did not answer in time".into(), unanswered);
        self.counts
    }
}

fn record(histogram: &mut Histogram<u64>, latency: Duration) {
    let micros = u64::try_from(latency.as_micros()).unwrap_or(u64::MAX);
    // Only `record` grows the histogram.
    if histogram.record(micros).is_err() {
        histogram.saturating_record(micros);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn latency_counts_from_when_an_event_was_due_and_skips_the_warm_up() {
        let start = Instant::now();
        let routing = Routing { types: 1, fan_out: 1, check_paths: false };
        let mut tracker = Tracker::new(routing, start + SECOND..start + SECOND * 2);
        for due in [start, start + SECOND] {
            let number = tracker.begin(due);
            assert!(!tracker.accepted(number, start + SECOND * 3));
            assert!(tracker.delivered(number, "/", start + SECOND * 5));
        }
        for (histogram, micros) in
            [(&tracker.accept_micros, 2_000_000), (&tracker.delivery_micros, 4_000_000)]
        {
            assert_eq!(histogram.len(), 1);
            assert!(histogram.equivalent(histogram.max(), micros));
        }
    }

    #[test]
    fn a_delivery_to_the_wrong_trigger_is_an_error_and_not_a_delivery() {
        let now = Instant::now();
        let mut tracker =
            Tracker::new(Routing { types: 2, fan_out: 1, check_paths: true }, now..now);
        let number = tracker.begin(now);
        tracker.accepted(number, now);
        tracker.delivered(number, "/1/0", now);
        let counts = tracker.close();
        assert_eq!((counts.delivered, counts.lost, counts.errors), (0, 1, 1));
    }

    #[test]
    fn counts_agree_with_remembering_everything() {
        const EVENTS: u64 = 30;
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (now, fan_out) = (Instant::now(), random.u64(1..4));
            let mut tracker =
                Tracker::new(Routing { types: 1, fan_out, check_paths: false }, now..now);
            // A step is a delivery to one Trigger, or the Broker's answer.
            let mut steps: Vec<_> = (0..EVENTS).map(|_| (tracker.begin(now), None)).collect();
            steps.extend(
                (0..random.usize(..200))
                    .map(|_| (random.u64(..EVENTS), Some(random.u64(..fan_out)))),
            );
            random.shuffle(&mut steps);

            let (mut accepted, mut seen, mut duplicates) = (Vec::new(), HashSet::new(), 0);
            for (number, copy) in steps {
                if let Some(copy) = copy {
                    tracker.delivered(number, &format!("/{copy}"), now);
                    duplicates += u64::from(!seen.insert((number, copy)));
                } else if random.u8(..5) == 0 {
                    tracker.refused(number, "refused".into());
                } else {
                    tracker.accepted(number, now);
                    accepted.push(number);
                }
            }
            let missing = |&number: &u64| {
                (0..fan_out).filter(|&copy| !seen.contains(&(number, copy))).count() as u64
            };
            let incomplete = accepted.iter().filter(|number| missing(number) > 0).count();
            assert_eq!(tracker.outstanding(), incomplete as u64, "seed {seed}");
            let expected = Counts {
                sent: EVENTS,
                accepted: accepted.len() as u64,
                delivered: seen.len() as u64,
                lost: accepted.iter().map(missing).sum(),
                duplicates,
                errors: EVENTS - accepted.len() as u64,
            };
            assert_eq!(tracker.close(), expected, "seed {seed}");
        }
    }
}
