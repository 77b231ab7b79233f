//! A family at one moment, in the form from which every format is made.

use std::time::SystemTime;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Counter,
    Gauge,
    /// With the upper bounds of all buckets but the last.
    Histogram(&'static [f64]),
}

impl Kind {
    pub(super) fn bounds(self) -> &'static [f64] {
        match self {
            Self::Histogram(bounds) => bounds,
            Self::Counter | Self::Gauge => &[],
        }
    }
}

#[derive(Clone)]
pub(super) struct Description {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    pub(super) kind: Kind,
    pub(super) labels: Vec<&'static str>,
}

impl Description {
    pub(super) fn new(
        name: &'static str,
        help: &'static str,
        kind: Kind,
        labels: &[&'static str],
    ) -> Self {
        Self { name, help, kind, labels: labels.to_vec() }
    }
}

pub(super) struct Reading {
    pub(super) description: Description,
    pub(super) points: Vec<Point>,
}

pub(super) struct Point {
    /// Values, in the order of the description's names.
    pub(super) labels: Vec<String>,
    /// When it began to count, if later than the process.
    pub(super) since: Option<SystemTime>,
    pub(super) value: Value,
}

pub(super) enum Value {
    Number(f64),
    /// Each bucket's own count, not a running total.
    Buckets {
        counts: Vec<u64>,
        sum: f64,
    },
}
