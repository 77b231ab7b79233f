//! The process's metrics, in Prometheus's text format.

use prometheus::{Opts, TextEncoder};

pub type Counter = prometheus::IntCounter;
pub type CounterFamily = prometheus::IntCounterVec;

/// Declares a family of counters. Call it once per name, from a `LazyLock`.
pub fn counter(name: &'static str, help: &'static str, labels: &[&'static str]) -> CounterFamily {
    let family = CounterFamily::new(Opts::new(name, help), labels).expect("metric names are valid");
    prometheus::register(Box::new(family.clone())).expect("a metric is declared once");
    family
}

pub fn render_metrics() -> String {
    TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default()
}
