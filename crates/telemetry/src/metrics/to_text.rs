//! Prometheus's text format.

use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use super::reading::{Description, Kind, Point, Reading, Value};

pub(super) fn render(readings: impl Iterator<Item = Reading>) -> String {
    let mut text = String::new();
    for Reading { description, points } in readings {
        let mut family = MetricFamily::default();
        family.set_name(description.name.into());
        family.set_help(description.help.into());
        family.set_field_type(match description.kind {
            Kind::Counter => MetricType::COUNTER,
            Kind::Gauge => MetricType::GAUGE,
            Kind::Histogram(_) => MetricType::HISTOGRAM,
        });
        family.set_metric(points.into_iter().map(|point| metric(&description, point)).collect());
        // It refuses only a family with no series, before it writes anything.
        TextEncoder::new().encode_utf8(&[family], &mut text).ok();
    }
    text
}

fn metric(description: &Description, point: Point) -> Metric {
    let mut labels: Vec<_> = description.labels.iter().zip(point.labels).collect();
    labels.sort_unstable();
    let pair = |(name, value): (&&str, String)| {
        let mut pair = LabelPair::default();
        pair.set_name((*name).into());
        pair.set_value(value);
        pair
    };
    let mut metric = Metric::default();
    metric.set_label(labels.into_iter().map(pair).collect());
    match (point.value, description.kind) {
        (Value::Number(count), Kind::Counter) => {
            let mut counter = Counter::default();
            counter.set_value(count);
            metric.set_counter(counter);
        }
        (Value::Number(level), _) => {
            let mut gauge = Gauge::default();
            gauge.set_value(level);
            metric.set_gauge(gauge);
        }
        (Value::Buckets { counts, sum }, kind) => {
            metric.set_histogram(histogram(kind.bounds(), &counts, sum));
        }
    }
    metric
}

fn histogram(bounds: &[f64], counts: &[u64], sum: f64) -> Histogram {
    let mut so_far = 0;
    let bucket = |(&bound, count): (&f64, &u64)| {
        so_far += count;
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(so_far);
        bucket
    };
    let mut histogram = Histogram::default();
    histogram.set_bucket(bounds.iter().zip(counts).map(bucket).collect());
    histogram.set_sample_count(counts.iter().sum());
    histogram.set_sample_sum(sum);
    histogram
}
