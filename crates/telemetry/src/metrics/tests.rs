use std::sync::Arc;
use std::time::Duration;

use opentelemetry_proto::tonic::metrics::v1::metric::Data;

use super::family::{MAX_DETAILED, MAX_PER_NAMESPACE, MAX_PER_OBJECT};
use super::*;

const LABELS: &[&str] = &["namespace", "broker", "trigger", "type"];
const FOLDS: &[usize] = &[3, 2];

/// A family outside the process's registry.
fn private<I>(name: &'static str, kind: Kind) -> (Family<I>, Arc<Table>) {
    let table = Arc::new(Table::new(Description::new(name, "Help.", kind, LABELS)));
    (Family::of(table.clone()), table)
}

/// How many series have this value at this label, and their sum.
fn tally(table: &Table, label: usize, value: &str) -> (usize, u64) {
    let points = table.read().points.into_iter().filter(|point| point.labels[label] == value);
    points.fold((0, 0), |(series, sum), point| match point.value {
        Value::Number(count) => (series + 1, sum + count as u64),
        Value::Buckets { .. } => panic!("not a counter"),
    })
}

#[test]
fn made_up_values_fill_only_their_own_trigger_and_are_still_counted() {
    let (family, table) = private::<Counter>("sent_total", Kind::Counter);
    for kind in ["x".repeat(1000), "a\0b".into()] {
        family.within_limits(["a", "b", "odd", &kind], FOLDS).inc();
    }
    for number in 0..1000 {
        family.within_limits(["a", "b", "loud", &number.to_string()], FOLDS).inc();
    }
    family.within_limits(["a", "b", "quiet", "order"], FOLDS).inc();
    assert_eq!(tally(&table, 2, "odd"), (1, 2));
    assert_eq!(tally(&table, 2, "loud"), (MAX_PER_OBJECT + 1, 1000));
    assert_eq!(tally(&table, 3, "order"), (1, 1));
}

#[test]
fn ten_thousand_triggers_stay_within_the_limits_and_give_their_room_back() {
    let (family, table) = private::<Counter>("sent_total", Kind::Counter);
    let count = |namespace: &str| {
        for number in 0..1000 {
            family.within_limits([namespace, "b", &number.to_string(), "t"], FOLDS).inc();
        }
    };
    (0..10).for_each(|namespace| count(&namespace.to_string()));
    assert_eq!(tally(&table, 1, "b"), (MAX_DETAILED + 10, 10_000));
    assert_eq!(tally(&table, 0, "0"), (MAX_PER_NAMESPACE + 1, 1000));
    (0..2).for_each(|_| table.retire(&|labels: &Labels| labels.get("namespace") == Some("0")));
    count("new");
    assert_eq!(tally(&table, 0, "0"), (0, 0));
    assert_eq!(tally(&table, 0, "new"), (MAX_PER_NAMESPACE + 1, 1000));
}

#[test]
fn a_series_lingers_and_a_namesake_that_holds_it_loses_nothing() {
    let (family, table) = private::<Counter>("sent_total", Kind::Counter);
    let held = family.with_label_values(&["a", "b", "held", ""]);
    family.with_label_values(&["a", "b", "dropped", ""]).inc();
    table.retire(&|_: &Labels| true);
    assert_eq!(tally(&table, 0, "a"), (2, 1));
    table.retire(&|_: &Labels| true);
    assert_eq!(tally(&table, 0, "a"), (0, 0));
    held.inc_by(5);
    table.retire(&|_: &Labels| false);
    assert_eq!(tally(&table, 0, "a"), (1, 5));
}

#[test]
fn both_formats_tell_the_same_of_a_histogram() {
    let kind = Kind::Histogram(&[0.5, 1.0]);
    let (family, table) = private::<Histogram>("kn_eventing_dispatch_duration_seconds", kind);
    let series = family.with_label_values(&["a", "b", "c", "say \"hi\"\n"]);
    series.observe(Duration::from_millis(500));
    series.observe_shared(Duration::from_secs(6), 2);
    let text = to_text::render([table.read()].into_iter());
    let labels = r#"broker="b",namespace="a",trigger="c",type="say \"hi\"\n""#;
    for (bound, count) in [("0.5", 1), ("1", 1), ("+Inf", 3)] {
        assert!(text.contains(&format!("_bucket{{{labels},le=\"{bound}\"}} {count}\n")), "{text}");
    }
    assert!(text.contains(&format!("_sum{{{labels}}} 6.5\n")), "{text}");

    let requests = to_otlp::requests([table.read()].into_iter());
    let metric = &requests[0].resource_metrics[0].scope_metrics[0].metrics[0];
    assert_eq!((&*metric.name, &*metric.unit), ("kn.eventing.dispatch.duration", "s"));
    let Some(Data::Histogram(histogram)) = &metric.data else { panic!("{metric:?}") };
    let point = &histogram.data_points[0];
    assert_eq!((&point.bucket_counts[..], point.count, point.sum), (&[1, 0, 2][..], 3, Some(6.5)));
}

#[test]
fn a_large_export_is_split() {
    let (family, table) = private::<Gauge>("level", Kind::Gauge);
    for number in 0..=to_otlp::MAX_POINTS {
        family.with_label_values(&["a", "b", &number.to_string(), ""]).add(-1);
    }
    let requests = to_otlp::requests([table.read()].into_iter());
    let metrics = requests.iter().map(|it| &it.resource_metrics[0].scope_metrics[0].metrics[0]);
    let points = metrics.map(|metric| match &metric.data {
        Some(Data::Gauge(gauge)) => gauge.data_points.len(),
        other => panic!("{other:?}"),
    });
    assert_eq!(points.collect::<Vec<_>>(), [to_otlp::MAX_POINTS, 1]);
}
