//! The counters that only a KafkaSource has.

use std::sync::LazyLock;

use switchyard_telemetry::{CounterFamily, counter};

pub(super) static RECORDS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_source_records_total",
        "Records that a KafkaSource read.",
        &["namespace", "source", "topic"],
    )
});
pub(super) static EXTRACT_ERRORS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_source_extract_errors_total",
        "Events from which an attribute could not be extracted.",
        &["namespace", "source"],
    )
});
pub(super) static CUTS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_source_truncations_total",
        "Times that a KafkaSource found a partition truncated, or its topic made again.",
        &["namespace", "source", "topic"],
    )
});
