//! What became of the events that were compared with a Broker's filters.

use std::sync::LazyLock;
use std::time::Instant;

use switchyard_delivery::metrics::BY_KNATIVE_BROKER;
use switchyard_model::BrokerRoute;
use switchyard_telemetry::{
    CounterFamily, HistogramFamily, REQUEST_BUCKETS, counter, histogram, metrics_enabled,
};

static ROUTED: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_events_routed_total",
        "Events read from a Broker's log, by whether any Trigger matched.",
        &["namespace", "broker", "outcome"],
    )
});
static PROCESS: LazyLock<HistogramFamily> = LazyLock::new(|| {
    histogram(
        "kn_eventing_process_duration_seconds",
        "How long it took to find an event's Triggers.",
        BY_KNATIVE_BROKER,
        REQUEST_BUCKETS,
    )
});

/// The events of one read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Matches {
    matched: u64,
    unmatched: u64,
}

impl Matches {
    pub(crate) fn add(&mut self, triggers: usize) {
        *(if triggers > 0 { &mut self.matched } else { &mut self.unmatched }) += 1;
    }

    pub(crate) fn report(self, broker: &BrokerRoute, started: Instant) {
        let events = self.matched + self.unmatched;
        if events == 0 || !metrics_enabled() {
            return;
        }
        let (namespace, name) = (broker.namespace.as_str(), broker.name.as_str());
        PROCESS.with_label_values(&[namespace, name]).observe_shared(started.elapsed(), events);
        for (outcome, count) in [("matched", self.matched), ("unmatched", self.unmatched)] {
            if count > 0 {
                ROUTED.with_label_values(&[namespace, name, outcome]).inc_by(count);
            }
        }
    }
}
