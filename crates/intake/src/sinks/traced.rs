//! A write to a KafkaSink as a span, which the topic's readers can continue.

use switchyard_event::Event;
use switchyard_model::SinkRoute;
use switchyard_telemetry::trace::{Context, Kind, Span};

use crate::traces::{context_of, placed_at};

/// The span, and the events as they are to be written.
pub(super) fn start(parent: Context, route: &SinkRoute, events: &[Event]) -> (Span, Vec<Event>) {
    let name = format_args!("kafkasink:{}.{}", route.name, route.namespace);
    let mut span = Span::start(Some(parent), Kind::Producer, name);
    span.text("messaging.system", "kafka")
        .text("messaging.operation.name", "send")
        .number("messaging.batch.message_count", events.len())
        .text("kn.sink.name", &route.name)
        .text("kn.sink.namespace", &route.namespace);
    // The members of a batch stay in their own traces.
    let placed = Vec::from_iter(events.iter().map(|event| match context_of(event) {
        Some(own) if !own.is_in_trace_of(parent) => event.clone(),
        _ => placed_at(event, span.context()),
    }));
    (span, placed)
}
