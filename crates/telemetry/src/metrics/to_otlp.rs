//! OTLP's form of the metrics. Names and labels are those that a collector turns back into the
//! ones on `/metrics`, so one dashboard serves both.

use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value::AsDouble;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint,
    ResourceMetrics, ScopeMetrics, Sum,
};

use super::process::STARTED;
use super::reading::{Description, Kind, Point, Reading, Value};
use crate::otlp::{RESOURCE, scope, unix_nanos};

/// Keeps a request to about a megabyte with usual names. Collectors refuse large ones.
pub(super) const MAX_POINTS: usize = 2000;

/// Knative's instruments and attributes, whose own names have dots.
const DOTTED: [&str; 10] = [
    "kn.eventing.dispatch.duration",
    "kn.eventing.dispatch.in_flight_requests",
    "kn.eventing.kafka.discarded_events",
    "kn.eventing.process.duration",
    "cloudevents.type",
    "http.response.status_code",
    "kn.broker.name",
    "kn.broker.namespace",
    "messaging.destination.name",
    "messaging.operation.name",
];

pub(super) fn requests(
    readings: impl Iterator<Item = Reading>,
) -> Vec<ExportMetricsServiceRequest> {
    let mut batches: Vec<Vec<Metric>> = Vec::new();
    let mut room = 0;
    for Reading { description, points } in readings {
        let now = unix_nanos(SystemTime::now());
        for points in points.chunks(MAX_POINTS) {
            let metric = metric(&description, points, now);
            match batches.last_mut().filter(|_| points.len() <= room) {
                Some(batch) => batch.push(metric),
                None => {
                    batches.push(vec![metric]);
                    room = MAX_POINTS;
                }
            }
            room -= points.len();
        }
    }
    batches.into_iter().map(request).collect()
}

fn request(metrics: Vec<Metric>) -> ExportMetricsServiceRequest {
    let scope_metrics =
        vec![ScopeMetrics { scope: Some((scope(), None).into()), metrics, ..Default::default() }];
    let all = ResourceMetrics {
        resource: Some((&*RESOURCE).into()),
        scope_metrics,
        ..Default::default()
    };
    ExportMetricsServiceRequest { resource_metrics: vec![all] }
}

fn metric(description: &Description, points: &[Point], now: u64) -> Metric {
    let keys: Vec<_> = description.labels.iter().map(|label| dotted(label)).collect();
    let (mut numbers, mut histograms) = (Vec::new(), Vec::new());
    for point in points {
        let labels = keys.iter().zip(&point.labels).filter(|(_, value)| !value.is_empty());
        let attributes =
            labels.map(|(&key, value)| (&KeyValue::new(key, value.clone())).into()).collect();
        let start_time_unix_nano = unix_nanos(point.since.unwrap_or(*STARTED));
        match &point.value {
            &Value::Number(value) => numbers.push(NumberDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano: now,
                value: Some(AsDouble(value)),
                ..Default::default()
            }),
            Value::Buckets { counts, sum } => histograms.push(HistogramDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano: now,
                count: counts.iter().sum(),
                sum: Some(*sum),
                bucket_counts: counts.clone(),
                explicit_bounds: description.kind.bounds().to_vec(),
                ..Default::default()
            }),
        }
    }
    let aggregation_temporality = AggregationTemporality::Cumulative.into();
    let data = match description.kind {
        Kind::Counter => {
            Data::Sum(Sum { data_points: numbers, aggregation_temporality, is_monotonic: true })
        }
        Kind::Gauge => Data::Gauge(Gauge { data_points: numbers }),
        Kind::Histogram(_) => {
            Data::Histogram(Histogram { data_points: histograms, aggregation_temporality })
        }
    };
    let (name, unit) = name_and_unit(description.name);
    Metric {
        name: dotted(name).into(),
        description: description.help.into(),
        unit: unit.into(),
        data: Some(data),
        ..Default::default()
    }
}

/// OTLP has fields for what Prometheus puts at the end of a name.
fn name_and_unit(name: &str) -> (&str, &str) {
    let name = name.strip_suffix("_total").unwrap_or(name);
    let units = [("_seconds", "s"), ("_bytes", "By")];
    let with_unit = units.iter().find_map(|&(end, unit)| Some((name.strip_suffix(end)?, unit)));
    with_unit.unwrap_or((name, ""))
}

fn dotted(name: &str) -> &str {
    DOTTED.into_iter().find(|known| known.replace('.', "_") == name).unwrap_or(name)
}
