//! The trace that an event is in. It travels as the passed header `traceparent`, through the log
//! too; an attribute of that name is the sender's own business.

use switchyard_event::{Event, FieldKind};
use switchyard_model::{BrokerRoute, NewRecord};
use switchyard_storage::StorageError;
use switchyard_telemetry::trace::{self, Context, Kind, Span, TRACEPARENT};

pub fn context_of(event: &Event) -> Option<Context> {
    Context::parse(event.field(FieldKind::Header, TRACEPARENT)?)
}

/// The event with `context` as the parent of whatever happens to it next.
pub fn placed_at(event: &Event, context: Context) -> Event {
    let own = context_of(event);
    if own == Some(context) {
        return event.clone();
    }
    // The state belongs to the trace that it came with.
    let keeps_state = own.is_some_and(|own| own.is_in_trace_of(context));
    let is_outdated = |name: &str| name == TRACEPARENT || (name == "tracestate" && !keeps_state);
    let mut placed = event.edit(|kind, name| kind != FieldKind::Header || !is_outdated(name));
    placed.push(FieldKind::Header, TRACEPARENT, context.to_string().as_bytes()).build()
}

/// Says which event a span is about, and what is done with it.
pub fn describe(span: &mut Span, operation: &str, event: &Event) {
    if !span.is_recorded() {
        return;
    }
    span.text("messaging.system", "knative").text("messaging.operation.name", operation);
    let keys = [
        ("messaging.message.id", "id"),
        ("cloudevents.source", "source"),
        ("cloudevents.type", "type"),
    ];
    for (key, attribute) in keys {
        span.text(key, event.attribute(attribute).unwrap_or_default());
    }
}

pub fn name_broker(span: &mut Span, broker: &BrokerRoute) {
    span.text("kn.broker.name", &broker.name).text("kn.broker.namespace", &broker.namespace);
}

/// One span for each record on its way into a Broker's log.
pub(crate) struct Appending(Vec<Span>);

impl Appending {
    pub(crate) fn start(broker: &BrokerRoute, records: &mut [NewRecord]) -> Self {
        let name = format_args!("broker:{}.{}", broker.name, broker.namespace);
        let cause = trace::current();
        let spans = records.iter_mut().map(|NewRecord { event, .. }| {
            let own = context_of(event);
            let mut span = Span::start(cause.or(own), Kind::Producer, name);
            describe(&mut span, "send", event);
            name_broker(&mut span, broker);
            // Such as a reply that names a trace of its own.
            if let Some(other) = own.filter(|own| !own.is_in_trace_of(span.context())) {
                span.link(other);
            }
            *event = placed_at(event, span.context());
            span
        });
        Self(spans.collect())
    }

    pub(crate) fn end(self, error: Option<&StorageError>) {
        let error = error.map(ToString::to_string);
        self.0.into_iter().for_each(|span| span.end(error.as_deref()));
    }
}
