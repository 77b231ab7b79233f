//! Requests in flight, how long they take, and how long events took to be delivered.

use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use http::StatusCode;
use parking_lot::Mutex;
use switchyard_telemetry::{
    Gauge, GaugeFamily, Histogram, HistogramFamily, OTHER, REQUEST_BUCKETS, gauge, histogram,
    metrics_enabled,
};

use super::{BY_KNATIVE_BROKER, BY_TRIGGER, labels_of};
use crate::attempt::{Attempt, Leg};
use crate::sender::Sender;

/// Retries and backlogs take far longer than any request.
const LATENCY_BUCKETS: &[f64] =
    &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0, 21_600.0];

static IN_FLIGHT: LazyLock<GaugeFamily> = LazyLock::new(|| {
    gauge("switchyard_trigger_in_flight", "Requests that have not ended.", BY_TRIGGER)
});
static IN_FLIGHT_BY_BROKER: LazyLock<GaugeFamily> = LazyLock::new(|| {
    gauge(
        "kn_eventing_dispatch_in_flight_requests",
        "Requests of a Broker's Triggers that have not ended.",
        BY_KNATIVE_BROKER,
    )
});
static LATENCY: LazyLock<HistogramFamily> = LazyLock::new(|| {
    histogram(
        "switchyard_delivery_latency_seconds",
        "From an event's arrival until its subscriber took it.",
        BY_TRIGGER,
        LATENCY_BUCKETS,
    )
});
static DISPATCH: LazyLock<HistogramFamily> = LazyLock::new(|| {
    histogram(
        "kn_eventing_dispatch_duration_seconds",
        "How long a subscriber took to answer.",
        &[
            "kn_broker_namespace",
            "kn_broker_name",
            "messaging_destination_name",
            "cloudevents_type",
            "http_response_status_code",
            "messaging_operation_name",
        ],
        REQUEST_BUCKETS,
    )
});
/// The labels that give way when there are too many series, in order.
const DISPATCH_FOLDS: &[usize] = &[3, 2];
const LATENCY_FOLDS: &[usize] = &[2];
const MAX_REMEMBERED_TYPE: usize = 128;

/// One sender's series, each found at its first use. A source is in no histogram.
#[derive(Default)]
pub(crate) struct Timings {
    in_flight: OnceLock<Vec<Gauge>>,
    latency: OnceLock<Histogram>,
    destination: OnceLock<String>,
    /// The series of the last type and status, which the next request is likely to have too.
    dispatch: Mutex<Option<(String, Option<StatusCode>, Histogram)>>,
}

/// A request that counts as in flight until this is dropped, however it ends.
pub(crate) struct InFlight<'a> {
    timings: &'a Timings,
    sender: &'a Sender,
    gauges: &'a [Gauge],
    started: Instant,
}

impl InFlight<'_> {
    /// `status` is `None` if no answer came, or the destination speaks no HTTP.
    pub(crate) fn answered(&self, attempt: &Attempt, status: Option<StatusCode>) {
        let Self { timings, sender, started, .. } = self;
        let Some(broker) = sender.broker().filter(|_| attempt.leg == Leg::Subscriber) else {
            return;
        };
        let mut types = attempt.events.iter().map(|it| it.event().attribute("type"));
        let first = types.next().flatten();
        let kind = first.filter(|_| types.all(|other| other == first)).unwrap_or(OTHER);
        let mut last = timings.dispatch.lock();
        if let Some((_, _, series)) = last.as_ref().filter(|it| it.0 == kind && it.1 == status) {
            return series.observe(started.elapsed());
        }
        let destination = || format!("trigger:{}.{}", sender.name, sender.namespace);
        let destination = timings.destination.get_or_init(destination);
        let code = status.as_ref().map_or("", |status| match status.canonical_reason() {
            Some(_) => status.as_str(),
            None => OTHER,
        });
        let labels = [&*broker.namespace, &broker.name, destination, kind, code, "send"];
        let series = DISPATCH.within_limits(labels, DISPATCH_FOLDS);
        series.observe(started.elapsed());
        *last = (kind.len() <= MAX_REMEMBERED_TYPE).then(|| (kind.to_owned(), status, series));
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.gauges.iter().for_each(|gauge| gauge.add(-1));
    }
}

impl Timings {
    pub(crate) fn begin<'a>(&'a self, sender: &'a Sender) -> Option<InFlight<'a>> {
        if !metrics_enabled() {
            return None;
        }
        let gauges = self.in_flight.get_or_init(|| {
            let own = IN_FLIGHT.with_label_values(&labels_of(sender));
            let shared = (sender.broker())
                .map(|it| IN_FLIGHT_BY_BROKER.with_label_values(&[&it.namespace, &it.name]));
            [own].into_iter().chain(shared).collect()
        });
        gauges.iter().for_each(|gauge| gauge.add(1));
        Some(InFlight { timings: self, sender, gauges, started: Instant::now() })
    }

    pub(crate) fn delivered(&self, sender: &Sender, attempt: &Attempt) {
        if !metrics_enabled() || attempt.leg != Leg::Subscriber || sender.broker().is_none() {
            return;
        }
        let latency =
            self.latency.get_or_init(|| LATENCY.within_limits(labels_of(sender), LATENCY_FOLDS));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // A record that another client wrote may have no time.
        for held in attempt.events.iter().filter(|held| held.stored_at > 0) {
            latency.observe(now.saturating_sub(Duration::from_millis(held.stored_at)));
        }
    }
}
