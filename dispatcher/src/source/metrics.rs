//! A source's counters.

use std::sync::LazyLock;

use switchyard_model::SourceRoute;
use switchyard_telemetry::{Counter, CounterFamily, counter};

use crate::engine::Leg;

static RECORDS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_source_records_total",
        "Records that a KafkaSource read.",
        &["namespace", "source", "topic"],
    )
});
static EVENTS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_source_events_total",
        "A KafkaSource's events, by where they ended.",
        &["namespace", "source", "outcome"],
    )
});
static EXTRACT_ERRORS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_source_extract_errors_total",
        "Events from which an attribute could not be extracted.",
        &["namespace", "source"],
    )
});
static CUTS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_source_truncations_total",
        "Times that a KafkaSource found a partition truncated, or its topic made again.",
        &["namespace", "source", "topic"],
    )
});

pub(super) struct Counters {
    delivered: Counter,
    sent_to_dead_letter_sink: Counter,
    stored_as_dead_letter: Counter,
    pub(super) missed: Counter,
    pub(super) extract_errors: Counter,
}

impl Counters {
    pub(super) fn of(route: &SourceRoute) -> Self {
        let (namespace, name) = (route.namespace.as_str(), route.name.as_str());
        let events = |outcome| EVENTS.with_label_values(&[namespace, name, outcome]);
        Self {
            delivered: events("delivered"),
            sent_to_dead_letter_sink: events("dead_letter_sink"),
            stored_as_dead_letter: events("dead_letter_store"),
            missed: events("missed"),
            extract_errors: EXTRACT_ERRORS.with_label_values(&[namespace, name]),
        }
    }

    pub(super) fn ended_on(&self, leg: Leg) -> &Counter {
        match leg {
            Leg::Subscriber => &self.delivered,
            Leg::DeadLetterSink => &self.sent_to_dead_letter_sink,
            Leg::DeadLetterStore => &self.stored_as_dead_letter,
        }
    }
}

pub(super) fn records_of(route: &SourceRoute, topic: &str) -> Counter {
    RECORDS.with_label_values(&[route.namespace.as_str(), &route.name, topic])
}

pub(super) fn count_cut(route: &SourceRoute, topic: &str) {
    CUTS.with_label_values(&[route.namespace.as_str(), &route.name, topic]).inc();
}
