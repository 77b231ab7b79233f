//! The process's metrics. One registry feeds both `/metrics` and OTLP.
//!
//! The series are kept here and not in a client library, because those can neither share a limit
//! among tenants nor drop a series without losing the counts of whoever still holds it.

mod family;
mod instruments;
mod process;
mod push;
mod reading;
#[cfg(test)]
mod tests;
mod to_otlp;
mod to_text;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use self::family::Table;
pub use self::family::{Family, Labels, OTHER};
pub use self::instruments::{Counter, Gauge, Histogram};
pub use self::process::declare_process_metrics;
pub use self::push::{MetricsPush, MetricsPusher, push_metrics_to};
use self::reading::{Description, Kind, Point, Reading, Value};

pub type CounterFamily = Family<Counter>;
pub type GaugeFamily = Family<Gauge>;
pub type HistogramFamily = Family<Histogram>;

/// The label values and the value of each series.
pub type Samples = Vec<(Vec<String>, f64)>;

/// Knative's buckets, in seconds.
pub const REQUEST_BUCKETS: &[f64] =
    &[0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];

static ENABLED: AtomicBool = AtomicBool::new(true);
static REGISTRY: Mutex<Vec<Source>> = Mutex::new(Vec::new());

#[derive(Clone)]
enum Source {
    Kept(Arc<Table>),
    Computed(Description, fn() -> Samples),
}

/// Hooks ask this before they look up a series or read a clock.
#[inline]
pub fn metrics_enabled() -> bool {
    ENABLED.load(Ordering::Relaxed)
}

/// While off, nothing is counted or reported.
pub fn set_metrics_enabled(enabled: bool) {
    ENABLED.store(enabled, Ordering::Relaxed);
}

/// Declares a family of counters. Call it once per name, from a `LazyLock`.
pub fn counter(name: &'static str, help: &'static str, labels: &[&'static str]) -> CounterFamily {
    declare(Description::new(name, help, Kind::Counter, labels))
}

pub fn gauge(name: &'static str, help: &'static str, labels: &[&'static str]) -> GaugeFamily {
    declare(Description::new(name, help, Kind::Gauge, labels))
}

/// `bounds` are the buckets' upper bounds in seconds, ascending.
pub fn histogram(
    name: &'static str,
    help: &'static str,
    labels: &[&'static str],
    bounds: &'static [f64],
) -> HistogramFamily {
    declare(Description::new(name, help, Kind::Histogram(bounds), labels))
}

/// Declares gauges that are worked out only when someone reads them.
pub fn computed_gauge(
    name: &'static str,
    help: &'static str,
    labels: &[&'static str],
    read: fn() -> Samples,
) {
    compute(Description::new(name, help, Kind::Gauge, labels), read);
}

fn compute(description: Description, read: fn() -> Samples) {
    REGISTRY.lock().push(Source::Computed(description, read));
}

fn declare<I>(description: Description) -> Family<I> {
    let table = Arc::new(Table::new(description));
    REGISTRY.lock().push(Source::Kept(table.clone()));
    Family::of(table)
}

/// Ends each series that is found gone by two calls in a row. The time between them lets its last
/// counts be read.
pub fn retire_metrics(is_gone: impl Fn(&Labels) -> bool) {
    for source in sources() {
        if let Source::Kept(table) = source {
            table.retire(&is_gone);
        }
    }
}

/// Prometheus's text format. With thousands of Triggers this is too slow for an async thread.
pub fn render_metrics() -> String {
    to_text::render(read_all())
}

fn sources() -> Vec<Source> {
    REGISTRY.lock().clone()
}

/// One family at a time, leaving out those that have no series.
fn read_all() -> impl Iterator<Item = Reading> {
    let read = |source| match source {
        Source::Kept(table) => table.read(),
        Source::Computed(description, read) => {
            let point =
                |(labels, value)| Point { labels, since: None, value: Value::Number(value) };
            Reading { description, points: read().into_iter().map(point).collect() }
        }
    };
    let sources = if metrics_enabled() { sources() } else { Vec::new() };
    sources.into_iter().map(read).filter(|reading| !reading.points.is_empty())
}
