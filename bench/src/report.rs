//! The result of a run, as JSON or text.

use std::collections::BTreeMap;
use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::neighbours::Broken;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The length of the measured part.
    pub seconds: f64,
    /// Events that became both accepted and delivered to all their Triggers in the measured part.
    pub events_per_second: f64,
    #[serde(flatten)]
    pub counts: Counts,
    pub error_causes: BTreeMap<String, u64>,
    /// From when an event was due until the Broker accepted it.
    pub accept_millis: Option<Latency>,
    /// From when an event was due until the subscriber had it.
    pub delivery_millis: Option<Latency>,
    pub usage: Option<Usage>,
    /// From applying the first Trigger until all were seen Ready, if the caller made them.
    pub ready_seconds: Option<f64>,
    /// What the broken subscribers got in the whole run, if the caller ran any.
    pub neighbour_requests: Option<Broken>,
}

/// Totals of the whole run, warm-up included. `delivered`, `lost` and `duplicates` count
/// deliveries, of which an event has one for each Trigger that it matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub sent: u64,
    pub accepted: u64,
    pub delivered: u64,
    pub lost: u64,
    pub duplicates: u64,
    pub errors: u64,
}

#[derive(Debug, Serialize)]
pub struct Latency {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    #[serde(rename = "p99.9")]
    pub p99_9: f64,
    pub max: f64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub cores: f64,
    pub cpu_micros_per_event: Option<f64>,
    pub cpu_micros_per_delivery: Option<f64>,
    /// The sum of each process's peak since it started.
    pub peak_resident_bytes: u64,
}

impl Report {
    /// Why the figures must not be trusted, if they must not.
    pub fn failure(&self) -> Option<String> {
        let Counts { lost, errors, .. } = self.counts;
        if lost > 0 || errors > 0 {
            let commonest = self.error_causes.iter().max_by_key(|(_, times)| **times);
            let cause = commonest.map(|(cause, _)| format!(" ({cause})")).unwrap_or_default();
            Some(format!("{lost} deliveries lost, {errors} errors{cause}"))
        } else if self.events_per_second == 0.0 {
            Some("no event was delivered in the measured time".into())
        } else {
            None
        }
    }
}

impl Latency {
    pub(crate) fn in_millis(micros: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| micros.value_at_quantile(quantile) as f64 / 1e3;
        (!micros.is_empty()).then(|| Self {
            min: micros.min() as f64 / 1e3,
            mean: micros.mean() / 1e3,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p99_9: at(0.999),
            max: at(1.0),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { sent, accepted, delivered, lost, duplicates, errors } = self.counts;
        if let Some(seconds) = self.ready_seconds {
            writeln!(out, "Triggers    all Ready {seconds:.2} s after the first was applied")?;
        }
        writeln!(
            out,
            "Rate        {:.0} events/s over {:.1} s",
            self.events_per_second, self.seconds
        )?;
        writeln!(out, "Events      {sent} sent, {accepted} accepted (with the warm-up)")?;
        writeln!(out, "Deliveries  {delivered} made, {lost} lost, {duplicates} duplicates")?;
        if let Some(Broken { hanging, timing_out, failing }) = self.neighbour_requests {
            writeln!(
                out,
                "Neighbours  requests: {hanging} hanging, {timing_out} timing out, {failing} failing"
            )?;
        }
        writeln!(out, "Errors      {errors}")?;
        for (cause, times) in &self.error_causes {
            writeln!(out, "            {times} x {cause}")?;
        }
        if let Some(usage) = &self.usage {
            write!(out, "CPU         {:.2} cores", usage.cores)?;
            if let Some((event, delivery)) =
                usage.cpu_micros_per_event.zip(usage.cpu_micros_per_delivery)
            {
                write!(out, ", {event:.1} µs per event, {delivery:.1} µs per delivery")?;
            }
            let mebibytes = usage.peak_resident_bytes as f64 / f64::from(1 << 20);
            writeln!(out, "\nMemory      {mebibytes:.1} MiB at its peak")?;
        }
        write!(out, "\nLatency, ms")?;
        for heading in ["min", "mean", "p50", "p90", "p99", "p99.9", "max"] {
            write!(out, " {heading:>8}")?;
        }
        write_latency(out, "accepted", self.accept_millis.as_ref())?;
        write_latency(out, "delivered", self.delivery_millis.as_ref())
    }
}

fn write_latency(
    out: &mut fmt::Formatter<'_>,
    name: &str,
    latency: Option<&Latency>,
) -> fmt::Result {
    write!(out, "\n{name:<11}")?;
    let Some(Latency { min, mean, p50, p90, p99, p99_9, max }) = latency else {
        return write!(out, " {:>8}", "none");
    };
    [min, mean, p50, p90, p99, p99_9, max]
        .iter()
        .try_for_each(|millis| write!(out, " {millis:>8.2}"))
}
