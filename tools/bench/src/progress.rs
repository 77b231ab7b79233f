//! How a run is going, second by second.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::usage::MEBIBYTE;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Second {
    /// The first of a phase is 1. The last may be cut short.
    pub second: u32,
    pub events_per_second: f64,
    pub p99_millis: Option<f64>,
    pub resident_bytes: Option<u64>,
    pub cores: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    WarmUp,
    Measuring,
    Draining,
}

pub struct Progress {
    pub phase: Phase,
    pub last: Second,
    /// Events that await an answer or a delivery.
    pub outstanding: u64,
    pub errors: u64,
}

impl fmt::Display for Progress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Second { second, events_per_second, p99_millis, resident_bytes, .. } = self.last;
        let phase = match self.phase {
            Phase::WarmUp => "warm-up",
            Phase::Measuring => "measuring",
            Phase::Draining => "draining",
        };
        write!(out, "{phase:<9} {second:>4} s {events_per_second:>7.0} events/s")?;
        if let Some(p99) = p99_millis {
            write!(out, ", p99 {p99:.2} ms")?;
        }
        write!(out, ", {} under way", self.outstanding)?;
        if let Some(bytes) = resident_bytes {
            write!(out, ", {:.0} MiB", bytes as f64 / MEBIBYTE)?;
        }
        if self.errors > 0 { write!(out, ", {} errors", self.errors) } else { Ok(()) }
    }
}
