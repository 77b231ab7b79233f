//! Counting and logging what has gone wrong in a Broker's log or filters.

use std::sync::LazyLock;

use switchyard_delivery::metrics::{BY_KNATIVE_BROKER, BY_TRIGGER};
use switchyard_filter::RuntimeError;
use switchyard_model::progress::LogCut;
use switchyard_model::{BrokerRoute, Offset, TriggerRoute};
use switchyard_runtime::Throttle;
use switchyard_telemetry::{CounterFamily, counter};

static FILTER_ERRORS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_filter_errors_total",
        "Events on which a Trigger's filter could not be evaluated.",
        BY_TRIGGER,
    )
});
static DISCARDED: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_discarded_records_total",
        "Records on a Broker's topic that are not CloudEvents.",
        &["namespace", "broker"],
    )
});
static DISCARDED_FOR_KNATIVE: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "kn_eventing_kafka_discarded_events_total",
        "Records on a Broker's topic that are not CloudEvents.",
        BY_KNATIVE_BROKER,
    )
});
static CUTS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_log_truncations_total",
        "Times that Kafka was found to have lost the newest records of a Broker's partition.",
        &["namespace", "broker"],
    )
});

/// For what can happen with every record.
pub(super) struct Notices {
    invalid_records: Throttle,
    filters: Throttle,
}

impl Notices {
    pub(super) fn new(broker: &BrokerRoute) -> Self {
        // A series that starts at zero shows its first rise.
        CUTS.with_label_values(&[&broker.namespace, &broker.name]).inc_by(0);
        Self { invalid_records: Throttle::new(), filters: Throttle::new() }
    }

    pub(super) fn filter_failed(
        &self,
        broker: &BrokerRoute,
        route: &TriggerRoute,
        events: u64,
        error: &RuntimeError,
    ) {
        let (namespace, trigger) = (&route.namespace, &route.name);
        FILTER_ERRORS.with_label_values(&[namespace, &broker.name, trigger]).inc_by(events);
        if self.filters.allows() {
            tracing::warn!(namespace, trigger, error = error.0, "a filter could not be evaluated");
        }
    }

    pub(super) fn invalid_record(
        &self,
        broker: &BrokerRoute,
        partition: u32,
        offset: Offset,
        cause: &str,
    ) {
        for family in [&DISCARDED, &DISCARDED_FOR_KNATIVE] {
            family.with_label_values(&[&broker.namespace, &broker.name]).inc();
        }
        if self.invalid_records.allows() {
            let message = "a record is no event, and goes to the dead-letter store";
            tracing::warn!(log = broker.log, partition, offset, cause, "{message}");
        }
    }
}

pub(super) fn missed(route: &TriggerRoute, partition: u32, records: u64) {
    let message = "retention removed records before the Trigger had settled them";
    let (namespace, trigger) = (&route.namespace, &route.name);
    tracing::error!(namespace, trigger, partition, records, "{message}");
}

pub(super) fn cut(broker: &BrokerRoute, partition: u32, cut: &LogCut) {
    CUTS.with_label_values(&[&broker.namespace, &broker.name]).inc();
    tracing::error!(
        namespace = broker.namespace,
        broker = broker.name,
        topic = broker.topic(),
        partition,
        offset = cut.at,
        records = cut.records,
        "the log was truncated: Kafka lost its newest records; reading on from the cut"
    );
}
