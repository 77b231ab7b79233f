//! How a source's events ended.

use std::sync::LazyLock;

use switchyard_delivery::Leg;
use switchyard_telemetry::{Counter, CounterFamily, counter};

static EVENTS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_source_events_total",
        "A source's events, by where they ended.",
        &["namespace", "source", "outcome"],
    )
});

pub(crate) struct Counters {
    labels: [String; 2],
    /// By leg.
    ended: [Counter; 3],
}

impl Counters {
    pub(super) fn new(namespace: &str, source: &str) -> Self {
        let outcomes = ["delivered", "dead_letter_sink", "dead_letter_store"];
        let ended = outcomes.map(|outcome| EVENTS.with_label_values(&[namespace, source, outcome]));
        Self { labels: [namespace, source].map(String::from), ended }
    }

    pub(super) fn ended_on(&self, leg: Leg) -> &Counter {
        &self.ended[leg as usize]
    }

    /// The series of an outcome that not every source has, such as `missed`.
    pub(crate) fn outcome(&self, outcome: &str) -> Counter {
        let [namespace, source] = &self.labels;
        EVENTS.with_label_values(&[namespace.as_str(), source, outcome])
    }
}
