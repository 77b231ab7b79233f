//! Attempts and their requests as spans.

use http::StatusCode;
use switchyard_event::http::Headers;
use switchyard_intake::traces::{context_of, describe, name_broker};
use switchyard_telemetry::trace::{self, Kind, Span, TRACEPARENT};

use crate::attempt::{Attempt, Leg, Outcome};
use crate::budget::HeldEvent;
use crate::clock::Millis;
use crate::destination::{Http, Server, origin_of};
use crate::sender::Sender;

/// Each event of a batch gets a span in its own trace. The request can be in only one of the
/// traces, so the other spans link to that one.
pub(crate) async fn enclose(
    sender: &Sender,
    attempt: &Attempt,
    now: Millis,
    making: impl Future<Output = Outcome>,
) -> Outcome {
    let mut spans =
        Vec::from_iter(attempt.events.iter().map(|it| span_of(sender, attempt, it, now)));
    let leader = spans.iter().find(|span| span.is_recorded()).or(spans.first());
    let Some(leader) = leader.map(Span::context) else { return Outcome::Settled };
    for span in spans.iter_mut().filter(|span| span.context() != leader) {
        span.link(leader);
    }
    let outcome = leader.enclose(making).await;
    let (ending, error) = match &outcome {
        Outcome::Settled => ("settled", None),
        Outcome::Replied => ("replied", None),
        Outcome::Failed { failure, .. } => ("failed", Some(failure.reason.as_str())),
        Outcome::Hindered(cause) => ("postponed", Some(cause.as_str())),
        Outcome::Postponed => ("postponed", None),
    };
    for mut span in spans {
        span.text("switchyard.outcome", ending);
        span.end(error);
    }
    outcome
}

fn span_of(sender: &Sender, attempt: &Attempt, held: &HeldEvent, now: Millis) -> Span {
    let (candidate, namespace) = (&held.candidate, &sender.namespace);
    let (kind, name) = sender.label.split_once('/').unwrap_or(("trigger", &sender.label));
    let parent = context_of(&candidate.event);
    let mut span = Span::start(parent, Kind::Consumer, format_args!("{kind}:{name}.{namespace}"));
    if !span.is_recorded() {
        return span;
    }
    describe(&mut span, "process", &candidate.event);
    if let Some(broker) = sender.broker() {
        name_broker(&mut span, broker);
        span.text("kn.trigger.name", name).text("kn.trigger.namespace", namespace);
    } else {
        span.text("kn.source.name", name).text("kn.source.namespace", namespace);
    }
    // A source's event may never have been in a log.
    if let Some(partition) = candidate.event.attribute("knativekafkapartition") {
        span.text("messaging.destination.partition.id", partition)
            .number("switchyard.offset", candidate.offset);
    }
    let leg = match attempt.leg {
        Leg::Subscriber => "subscriber",
        Leg::DeadLetterSink => "dead_letter_sink",
        Leg::DeadLetterStore => "dead_letter_store",
    };
    span.number("switchyard.age_ms", now.saturating_sub(held.stored_at))
        .text("switchyard.leg", leg)
        .number("switchyard.attempt", attempt.number);
    if attempt.events.len() > 1 {
        span.number("messaging.batch.message_count", attempt.events.len());
    }
    span
}

/// A request, until the head of its answer. `None` outside a traced attempt.
pub(crate) struct RequestSpan(Option<Span>);

impl RequestSpan {
    pub(crate) fn start(to: &Http) -> Self {
        Self(trace::current().map(|parent| {
            // A webhook's path may be a token.
            let url = match to.server {
                Server::Foreign => origin_of(&to.name),
                Server::OwnBroker | Server::OwnSink => to.name.to_string(),
            };
            let mut span = Span::start(Some(parent), Kind::Client, format_args!("send {url}"));
            span.text("http.request.method", "POST").text("url.full", &url);
            span
        }))
    }

    pub(crate) fn pass_on(&self, headers: &mut impl Headers) {
        if let Some(span) = &self.0 {
            headers.set(TRACEPARENT, span.context().to_string().as_bytes());
        }
    }

    pub(crate) fn end(self, status: Option<StatusCode>) {
        let Some(mut span) = self.0 else { return };
        let Some(status) = status else { return span.end(Some("no answer")) };
        span.number("http.response.status_code", status.as_u16());
        span.end((!status.is_success()).then(|| format!("answered {status}")).as_deref());
    }
}
