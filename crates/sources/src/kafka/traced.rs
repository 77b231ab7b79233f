//! Reading an event from a topic as a span, so that all that follows is in one trace.

use switchyard_event::Event;
use switchyard_intake::traces::{context_of, describe, placed_at};
use switchyard_kafka::PartitionClaim;
use switchyard_model::{Offset, SourceRoute};
use switchyard_telemetry::trace::{Context, Kind, Span};

/// Where the header ends up if its record is not a CloudEvent.
const WRAPPED_TRACEPARENT: &str = "kafkaheadertraceparent";

pub(super) fn receive(
    route: &SourceRoute,
    claim: &PartitionClaim,
    offset: Offset,
    event: &Event,
) -> Event {
    let wrapped = || Context::parse(event.attribute(WRAPPED_TRACEPARENT)?.as_bytes());
    let parent = context_of(event).or_else(wrapped);
    let mut span = Span::start(parent, Kind::Consumer, format_args!("receive {}", claim.topic));
    describe(&mut span, "receive", event);
    span.text("kn.source.name", &route.name)
        .text("kn.source.namespace", &route.namespace)
        .text("messaging.destination.name", &claim.topic)
        .text("messaging.destination.partition.id", &claim.partition.to_string())
        .number("switchyard.offset", offset);
    let placed = placed_at(event, span.context());
    span.end(None);
    placed
}
