//! One series, and the handles through which it changes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, SystemTime};

use super::metrics_enabled;
use super::reading::{Kind, Value};

pub struct Series {
    kind: Kind,
    /// A count, a signed level, or the bits of a histogram's sum.
    value: AtomicU64,
    buckets: Box<[AtomicU64]>,
    pub(super) since: SystemTime,
    /// How many times in a row its object was found gone.
    pub(super) absences: AtomicU8,
}

impl Series {
    pub(super) fn new(kind: Kind) -> Self {
        let buckets = if let Kind::Histogram(bounds) = kind { bounds.len() + 1 } else { 0 };
        Self {
            kind,
            value: AtomicU64::new(0),
            buckets: (0..buckets).map(|_| AtomicU64::new(0)).collect(),
            since: SystemTime::now(),
            absences: AtomicU8::new(0),
        }
    }

    pub(super) fn read(&self) -> Value {
        let value = self.value.load(Relaxed);
        match self.kind {
            Kind::Counter => Value::Number(value as f64),
            Kind::Gauge => Value::Number(value.cast_signed() as f64),
            Kind::Histogram(_) => Value::Buckets {
                counts: self.buckets.iter().map(|bucket| bucket.load(Relaxed)).collect(),
                sum: f64::from_bits(value),
            },
        }
    }
}

#[derive(Clone)]
pub struct Counter(Arc<Series>);

impl Counter {
    pub fn inc(&self) {
        self.inc_by(1);
    }

    pub fn inc_by(&self, count: u64) {
        if metrics_enabled() {
            self.0.value.fetch_add(count, Relaxed);
        }
    }

    pub fn get(&self) -> u64 {
        self.0.value.load(Relaxed)
    }
}

/// It changes even while metrics are off, so that what went up still comes down.
#[derive(Clone)]
pub struct Gauge(Arc<Series>);

impl Gauge {
    pub fn set(&self, level: i64) {
        self.0.value.store(level.cast_unsigned(), Relaxed);
    }

    pub fn add(&self, change: i64) {
        self.0.value.fetch_add(change.cast_unsigned(), Relaxed);
    }
}

#[derive(Clone)]
pub struct Histogram(Arc<Series>);

impl Histogram {
    pub fn observe(&self, time: Duration) {
        self.observe_shared(time, 1);
    }

    /// Counts `count` observations that took `total` together, each as their mean.
    pub fn observe_shared(&self, total: Duration, count: u64) {
        if count == 0 || !metrics_enabled() {
            return;
        }
        let (series, total) = (&self.0, total.as_secs_f64());
        let mean = total / count as f64;
        let bucket = series.kind.bounds().partition_point(|&bound| bound < mean);
        series.buckets[bucket].fetch_add(count, Relaxed);
        let add = |sum| Some((f64::from_bits(sum) + total).to_bits());
        series.value.fetch_update(Relaxed, Relaxed, add).ok();
    }
}

impl From<Arc<Series>> for Counter {
    fn from(series: Arc<Series>) -> Self {
        Self(series)
    }
}

impl From<Arc<Series>> for Gauge {
    fn from(series: Arc<Series>) -> Self {
        Self(series)
    }
}

impl From<Arc<Series>> for Histogram {
    fn from(series: Arc<Series>) -> Self {
        Self(series)
    }
}
