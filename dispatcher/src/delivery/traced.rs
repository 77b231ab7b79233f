//! Attempts and their requests as spans.

use http::StatusCode;
use switchyard_event::http::Headers;
use switchyard_intake::traces::{context_of, describe, name_broker};
use switchyard_telemetry::trace::{self, Kind, Span, TRACEPARENT};

use super::Courier;
use super::http::Target;
use crate::budget::Parcel;
use crate::engine::{Attempt, Leg, Outcome};

impl Courier {
    /// Each event of a batch gets a span in its own trace. The request can be in only one of
    /// them, so the others link to that one.
    pub(super) async fn attempt_traced(&self, attempt: Attempt) -> Outcome {
        let mut spans = Vec::from_iter(attempt.parcels.iter().map(|it| self.span_of(it, &attempt)));
        let leader = spans.iter().find(|span| span.is_recorded()).or(spans.first());
        let Some(leader) = leader.map(Span::context) else { return Outcome::Settled };
        for span in spans.iter_mut().filter(|span| span.context() != leader) {
            span.link(leader);
        }
        let outcome = leader.enclose(self.make_attempt(attempt)).await;
        let (ending, error) = match &outcome {
            Outcome::Settled => ("settled", None),
            Outcome::Replied => ("replied", None),
            Outcome::Failed { failure, .. } => ("failed", Some(failure.reason.as_str())),
            Outcome::Unstored(cause) => ("postponed", Some(cause.as_str())),
            Outcome::Postponed => ("postponed", None),
        };
        for mut span in spans {
            span.text("switchyard.outcome", ending);
            span.end(error);
        }
        outcome
    }

    fn span_of(&self, parcel: &Parcel, attempt: &Attempt) -> Span {
        let (candidate, namespace) = (&parcel.candidate, &self.route.namespace);
        // A source's courier is named KIND/NAME.
        let (kind, name) = self.route.name.split_once('/').unwrap_or(("trigger", &self.route.name));
        let parent = context_of(&candidate.event);
        let mut span =
            Span::start(parent, Kind::Consumer, format_args!("{kind}:{name}.{namespace}"));
        if !span.is_recorded() {
            return span;
        }
        describe(&mut span, "process", &candidate.event);
        if kind == "trigger" {
            name_broker(&mut span, &self.broker);
            span.text("kn.trigger.name", name).text("kn.trigger.namespace", namespace);
        } else {
            span.text("kn.source.name", name).text("kn.source.namespace", namespace);
        }
        let leg = match attempt.leg {
            Leg::Subscriber => "subscriber",
            Leg::DeadLetterSink => "dead_letter_sink",
            Leg::DeadLetterStore => "dead_letter_store",
        };
        let age = self.services.clock.now().saturating_sub(parcel.stored_at);
        span.text("messaging.destination.partition.id", &candidate.partition.to_string())
            .number("switchyard.offset", candidate.offset)
            .number("switchyard.age_ms", age)
            .text("switchyard.leg", leg)
            .number("switchyard.attempt", attempt.number);
        if attempt.parcels.len() > 1 {
            span.number("messaging.batch.message_count", attempt.parcels.len());
        }
        span
    }
}

/// A request, until the head of its answer. `None` outside a traced attempt.
pub(super) struct Sending(Option<Span>);

impl Sending {
    pub(super) fn to(target: &Target) -> Self {
        Self(trace::current().map(|parent| {
            // A webhook's path may be a token.
            let url = match target.is_ours {
                true => target.name.clone(),
                false => target.origin_url(),
            };
            let mut span = Span::start(Some(parent), Kind::Client, format_args!("send {url}"));
            span.text("http.request.method", "POST").text("url.full", &url);
            span
        }))
    }

    pub(super) fn pass_on(&self, headers: &mut impl Headers) {
        if let Some(span) = &self.0 {
            headers.set(TRACEPARENT, span.context().to_string().as_bytes());
        }
    }

    pub(super) fn end(self, status: Option<StatusCode>) {
        let Some(mut span) = self.0 else { return };
        let Some(status) = status else { return span.end(Some("no answer")) };
        span.number("http.response.status_code", status.as_u16());
        span.end((!status.is_success()).then(|| format!("answered {status}")).as_deref());
    }
}
