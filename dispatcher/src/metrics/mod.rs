//! The dispatcher's metrics.

mod backlogs;
mod matching;

use std::sync::LazyLock;

use switchyard_delivery::metrics::{BY_KNATIVE_BROKER, BY_TRIGGER};
use switchyard_model::{BrokerRoute, TriggerRoute};
use switchyard_telemetry::{CounterFamily, counter};

pub(crate) use self::backlogs::Backlogs;
pub(crate) use self::matching::Matches;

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

pub(crate) fn count_discarded(broker: &BrokerRoute) {
    for family in [&DISCARDED, &DISCARDED_FOR_KNATIVE] {
        family.with_label_values(&[&broker.namespace, &broker.name]).inc();
    }
}

pub(crate) fn count_cuts(broker: &BrokerRoute, cuts: u64) {
    CUTS.with_label_values(&[&broker.namespace, &broker.name]).inc_by(cuts);
}

pub(crate) fn count_filter_errors(broker: &BrokerRoute, route: &TriggerRoute, events: u64) {
    FILTER_ERRORS.with_label_values(&[&route.namespace, &broker.name, &route.name]).inc_by(events);
}
