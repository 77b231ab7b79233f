//! What the ingress has accepted. Refusals are counted where they are worded.

use std::sync::LazyLock;
use std::time::Instant;

use switchyard_model::BrokerRoute;
use switchyard_telemetry::{
    CounterFamily, HistogramFamily, REQUEST_BUCKETS, counter, histogram, metrics_enabled,
};

static ACCEPTED: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_events_accepted_total",
        "Events that the ingress stored and acknowledged.",
        &["namespace", "broker"],
    )
});
static DURATION: LazyLock<HistogramFamily> = LazyLock::new(|| {
    histogram(
        "switchyard_ingress_duration_seconds",
        "How long it took to store the events of an accepted request.",
        &["namespace", "broker"],
        REQUEST_BUCKETS,
    )
});

/// A request's events on their way into the log.
pub(crate) struct Storing {
    events: usize,
    started: Option<Instant>,
}

impl Storing {
    pub(crate) fn begin(events: usize) -> Self {
        Self { events, started: metrics_enabled().then(Instant::now) }
    }

    pub(crate) fn accepted(self, broker: &BrokerRoute) {
        let Some(started) = self.started else { return };
        let labels = [&broker.namespace, &broker.name];
        ACCEPTED.with_label_values(&labels).inc_by(self.events as u64);
        DURATION.with_label_values(&labels).observe(started.elapsed());
    }
}
