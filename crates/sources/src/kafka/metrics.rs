//! The counters that only a KafkaSource has.

use std::sync::LazyLock;

use switchyard_model::SourceRoute;
use switchyard_telemetry::{Counter, CounterFamily, counter};

static RECORDS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_source_records_total",
        "Records that a KafkaSource read.",
        &["namespace", "source", "topic"],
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

pub(super) fn extract_errors_of(route: &SourceRoute) -> Counter {
    EXTRACT_ERRORS.with_label_values(&[&route.namespace, &route.name])
}

pub(super) fn records_of(route: &SourceRoute, topic: &str) -> Counter {
    RECORDS.with_label_values(&[route.namespace.as_str(), &route.name, topic])
}

pub(super) fn count_cut(route: &SourceRoute, topic: &str) {
    CUTS.with_label_values(&[route.namespace.as_str(), &route.name, topic]).inc();
}
