//! The quotas of a Broker or a sink, as its route carries them.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use switchyard_resources::Quota;

/// A source appends this part of a second's allowance at a time, which leaves turns for senders.
const PORTIONS: f64 = 10.0;

/// Stored in revisions, as JSON: add fields with defaults, and never rename one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allowances {
    /// Shared with all else in the namespace.
    pub namespace: Allowance,
    pub broker: Allowance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allowance {
    pub event_interval: Option<Duration>,
    pub bytes_per_second: Option<u64>,
    pub stored_bytes: Option<u64>,
}

impl Allowances {
    /// `None` if neither limits events.
    pub fn of(namespace: Quota, broker: Quota) -> Option<Arc<Self>> {
        let allowance = |Quota { event_interval, bytes_per_second, stored_bytes, .. }| Allowance {
            event_interval,
            bytes_per_second,
            stored_bytes,
        };
        let both = Self { namespace: allowance(namespace), broker: allowance(broker) };
        (both != Self::default()).then(|| Arc::new(both))
    }

    /// The events and the bytes at which a source closes a batch.
    pub fn portion(&self) -> (usize, usize) {
        let least = |rate: fn(&Allowance) -> Option<f64>| {
            let rates = [&self.namespace, &self.broker].into_iter().filter_map(rate);
            (rates.fold(f64::MAX, f64::min) / PORTIONS).ceil() as usize
        };
        (least(Allowance::events_per_second), least(|it| Some(it.bytes_per_second? as f64)))
    }
}

impl Allowance {
    pub fn events_per_second(&self) -> Option<f64> {
        self.event_interval.map(|interval| interval.as_secs_f64().recip())
    }

    pub fn without_rates(self) -> Self {
        Self { stored_bytes: self.stored_bytes, ..Self::default() }
    }
}
