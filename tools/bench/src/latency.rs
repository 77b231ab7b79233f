//! Latencies, in HDR histograms whose size does not follow the length of the run.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

const SIGNIFICANT_DIGITS: u8 = 3;

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p75: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    #[serde(rename = "p99.5")]
    pub p99_5: f64,
    #[serde(rename = "p99.9")]
    pub p99_9: f64,
    pub max: f64,
}

impl Latency {
    pub const NAMES: [&str; 10] =
        ["min", "mean", "p50", "p75", "p90", "p95", "p99", "p99.5", "p99.9", "max"];

    /// In the order of [`Latency::NAMES`].
    pub fn values(self) -> [f64; 10] {
        let Self { min, mean, p50, p75, p90, p95, p99, p99_5, p99_9, max } = self;
        [min, mean, p50, p75, p90, p95, p99, p99_5, p99_9, max]
    }
}

#[derive(Default)]
pub(crate) struct Latencies {
    /// From when an event was due until it was sent, accepted and delivered.
    pub(crate) send: Samples,
    pub(crate) accept: Samples,
    pub(crate) delivery: Samples,
    /// Until delivery: from the Broker's answer, and from the times in the timing header.
    pub(crate) answered: Samples,
    pub(crate) stored: Samples,
    pub(crate) read: Samples,
    /// From due to finished, for all that ended in the current second.
    pub(crate) recent: Samples,
}

impl Latencies {
    pub(crate) fn delivered(&mut self, due: Duration, answered: Duration, ages: Option<Ages>) {
        self.delivery.record(due);
        self.answered.record(answered);
        if let Some(Ages { stored, read }) = ages {
            self.stored.record(stored);
            self.read.record(read);
        }
    }
}

/// In microseconds.
pub(crate) struct Samples(Histogram<u64>);

impl Default for Samples {
    fn default() -> Self {
        Self(Histogram::new(SIGNIFICANT_DIGITS).expect("a valid precision"))
    }
}

impl Samples {
    pub(crate) fn record(&mut self, latency: Duration) {
        let micros = u64::try_from(latency.as_micros()).unwrap_or(u64::MAX);
        // Only `record` grows the histogram.
        if self.0.record(micros).is_err() {
            self.0.saturating_record(micros);
        }
    }

    pub(crate) fn summary(&self) -> Option<Latency> {
        (!self.0.is_empty()).then(|| Latency {
            min: self.0.min() as f64 / 1e3,
            mean: self.0.mean() / 1e3,
            p50: self.millis_at(0.5),
            p75: self.millis_at(0.75),
            p90: self.millis_at(0.9),
            p95: self.millis_at(0.95),
            p99: self.millis_at(0.99),
            p99_5: self.millis_at(0.995),
            p99_9: self.millis_at(0.999),
            max: self.millis_at(1.0),
        })
    }

    /// Forgets the samples.
    pub(crate) fn take_p99_millis(&mut self) -> Option<f64> {
        let p99 = (!self.0.is_empty()).then(|| self.millis_at(0.99));
        self.0.reset();
        p99
    }

    fn millis_at(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e3
    }
}

/// How long ago the Broker says that it stored an event, and read it for delivery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ages {
    stored: Duration,
    read: Duration,
}

impl Ages {
    /// `now` counts from the Unix epoch. A time ahead of it has no age.
    pub(crate) fn from_header(header: &str, now: Duration) -> Option<Self> {
        let age = |key| {
            let micros = header.split(',').find_map(|member| member.trim().strip_prefix(key))?;
            Some(now.saturating_sub(Duration::from_micros(micros.parse().ok()?)))
        };
        Some(Self { stored: age("stored=")?, read: age("read=")? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_percentile_is_the_sample_of_that_rank() {
        let mut samples = Samples::default();
        (1..=2000).for_each(|micros| samples.record(Duration::from_micros(micros)));
        let expected = [0.001, 1.0005, 1.0, 1.5, 1.8, 1.9, 1.98, 1.99, 1.998, 2.0];
        for (value, expected) in samples.summary().unwrap().values().into_iter().zip(expected) {
            assert!((value - expected).abs() < 1e-6, "{value} is not {expected}");
        }
        assert_eq!(samples.take_p99_millis(), Some(1.98));
        assert_eq!(samples.take_p99_millis(), None);
    }

    #[test]
    fn ages_count_back_from_now_and_are_never_negative() {
        let ages = |header| Ages::from_header(header, Duration::from_micros(5_000));
        let expected = Ages { stored: Duration::from_millis(2), read: Duration::ZERO };
        assert_eq!(ages("stored=3000, read=5001"), Some(expected));
        for header in ["", "stored=3000", "stored=-1, read=1"] {
            assert_eq!(ages(header), None, "{header}");
        }
    }
}
