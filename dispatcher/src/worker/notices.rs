//! Counting and logging what has gone wrong in a Broker's log or filters.

use switchyard_filter::RuntimeError;
use switchyard_model::progress::LogCut;
use switchyard_model::{BrokerRoute, Offset, TriggerRoute};
use switchyard_runtime::Throttle;

use crate::metrics;

/// For what can happen with every record.
pub(super) struct Notices {
    invalid_records: Throttle,
    filters: Throttle,
}

impl Notices {
    pub(super) fn new(broker: &BrokerRoute) -> Self {
        // A series that starts at zero shows its first rise.
        metrics::count_cuts(broker, 0);
        Self { invalid_records: Throttle::new(), filters: Throttle::new() }
    }

    pub(super) fn filter_failed(
        &self,
        broker: &BrokerRoute,
        route: &TriggerRoute,
        events: u64,
        error: &RuntimeError,
    ) {
        metrics::count_filter_errors(broker, route, events);
        if self.filters.allows() {
            let (namespace, trigger) = (&route.namespace, &route.name);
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
        metrics::count_discarded(broker);
        if self.invalid_records.allows() {
            let message = "a record is no event, and goes to the dead-letter store";
            tracing::warn!(log = broker.log, partition, offset, cause, "{message}");
        }
    }
}

pub(super) fn missed(route: &TriggerRoute, partition: u32, records: u64) {
    let message = "retention removed records before the Trigger had settled them";
    tracing::error!(
        namespace = route.namespace,
        trigger = route.name,
        partition,
        records,
        "{message}"
    );
}

pub(super) fn cut(broker: &BrokerRoute, partition: u32, cut: &LogCut) {
    metrics::count_cuts(broker, 1);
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
