//! Applying the telemetry settings that the revisions carry.

use std::sync::Arc;
use std::time::Duration;

use switchyard_model::{Collector, Observability, RoutingTable};
use switchyard_revisions::Routes;
use switchyard_telemetry::otlp::{self, Signal};
use switchyard_telemetry::trace::{self, Sampler};
use switchyard_telemetry::{
    LevelSource, MetricsPush, Throttle, push_metrics_to, report_dropped_logs, set_log_level,
};
use tokio_util::task::AbortOnDropHandle;

/// The present settings are in force when this returns.
pub(super) fn follow(routes: &Routes) -> AbortOnDropHandle<()> {
    let mut tables = routes.subscribe();
    let mut applied = settings_in(&tables.borrow_and_update());
    apply(&applied);
    let mut reports = tokio::time::interval(Throttle::PERIOD);
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = reports.tick() => report_dropped_logs(),
                Ok(()) = tables.changed() => {
                    let wanted = settings_in(&tables.borrow_and_update());
                    if wanted != applied {
                        apply(&wanted);
                        applied = wanted;
                    }
                }
            }
        }
    }))
}

fn settings_in(table: &RoutingTable) -> Arc<Observability> {
    table.observability().cloned().unwrap_or_default()
}

fn apply(settings: &Observability) {
    let interval = settings.metrics_interval_ms.map(Duration::from_millis);
    push_metrics_to(
        settings.metrics_url.clone().map(|endpoint| MetricsPush { endpoint, interval }),
    );
    if let Err(error) = trace_settings(settings).and_then(trace::configure) {
        tracing::warn!(error, "cannot trace as the ConfigMap says");
    }
    if let Err(error) = set_log_level(LevelSource::ConfigMap, settings.log_level.as_deref()) {
        tracing::warn!(error, "cannot log as the ConfigMap says");
    }
}

fn trace_settings(settings: &Observability) -> Result<Option<trace::Settings>, String> {
    let collector = match &settings.traces {
        Some(Collector::Otlp(url)) => otlp::Collector::at(Signal::Traces, url)?,
        Some(Collector::Zipkin(url)) => otlp::Collector::zipkin(url)?,
        None => return Ok(None),
    };
    let ratio = f64::from(settings.sampled_per_million.unwrap_or(0)) / 1e6;
    Ok(Some(trace::Settings { collector, sampler: Sampler::as_knative(ratio) }))
}
