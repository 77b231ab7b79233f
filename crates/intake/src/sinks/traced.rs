//! A write to a KafkaSink as a span, which the topic's readers can continue.

use switchyard_storage::Result;
use switchyard_telemetry::trace::{Context, Kind, Span};

use super::{Outbound, Sinks};
use crate::traces::{context_of, placed_at};

impl Sinks {
    pub(super) async fn write_traced(
        &self,
        parent: Context,
        sink: &str,
        outbound: &[Outbound<'_>],
    ) -> Result<()> {
        let route = self.prepared(sink)?.route.clone();
        let mut span = Span::start(
            Some(parent),
            Kind::Producer,
            format_args!("kafkasink:{}.{}", route.name, route.namespace),
        );
        span.text("messaging.system", "kafka")
            .text("messaging.operation.name", "send")
            .number("messaging.batch.message_count", outbound.len())
            .text("kn.sink.name", &route.name)
            .text("kn.sink.namespace", &route.namespace);
        // The members of a batch stay in their own traces.
        let events = Vec::from_iter(outbound.iter().map(|it| match context_of(it.event) {
            Some(own) if !own.is_in_trace_of(parent) => it.event.clone(),
            _ => placed_at(it.event, span.context()),
        }));
        let placed = outbound.iter().zip(&events).map(|(it, event)| Outbound { event, ..*it });
        let placed = Vec::from_iter(placed);
        let written = self.write_to_topics(sink, &placed).await;
        span.end(written.as_ref().err().map(ToString::to_string).as_deref());
        written
    }
}
