//! Putting a subscriber's reply back into the Broker.

use bytes::BytesMut;
use http::{Response, StatusCode};
use hyper::body::Incoming;
use switchyard_event::{Event, FieldKind};
use switchyard_filter::HOPS_NOTE;
use switchyard_routing::{HOPS_LEFT, Refusal};
use tokio::time::{Instant, timeout_at};

use super::response::{is_retryable, read_body, with_causes};
use super::target::Target;
use super::{Courier, unanswered};
use crate::engine::Outcome;
use crate::failure::{Failure, MAX_ERROR_BODY};
use crate::metrics::Tally;

/// A longer reply waits for one of a few turns, so that replies cannot outgrow the budget.
const SMALL_REPLY: usize = 32 * 1024;

impl Courier {
    /// The delivery of `original` succeeds only once its reply is stored.
    pub(super) async fn route_reply(
        &self,
        target: &Target,
        original: &Event,
        response: Response<Incoming>,
        deadline: Instant,
    ) -> Outcome {
        let intake = &self.services.intake;
        let (head, mut body) = response.into_parts();
        // Base64 and the envelope make a structured reply larger than its record.
        let limit = switchyard_routing::record_limit(intake.max_event_size()).saturating_mul(2);
        let mut read = BytesMut::new();
        let reading = async {
            read_body(&mut body, &mut read, SMALL_REPLY).await?;
            if read.len() <= SMALL_REPLY {
                return Ok(None);
            }
            let turn = self.services.large_replies.acquire().await.ok();
            read_body(&mut body, &mut read, limit).await.map(|()| turn)
        };
        let (body, _turn) = match timeout_at(deadline, reading).await {
            Ok(Ok(turn)) if read.len() <= limit => (read.freeze(), turn),
            Ok(Ok(_)) => {
                let reason = format!("the reply is longer than {limit} bytes");
                return unroutable(target, StatusCode::PAYLOAD_TOO_LARGE, reason);
            }
            Ok(Err(error)) => return unanswered(target, with_causes(&error)),
            Err(_) => return unanswered(target, "the reply did not end in time".into()),
        };
        let decoded =
            switchyard_event::http::decode(&head.headers, body, self.services.header_encoding);
        let replies: Vec<Event> = match decoded {
            Ok(replies) => replies.iter().map(|reply| continue_chain(reply, original)).collect(),
            Err(invalid) => {
                self.count(Tally::ReplyMalformed, 1);
                return unroutable(
                    target,
                    StatusCode::BAD_GATEWAY,
                    format!("malformed reply: {invalid}"),
                );
            }
        };
        let count = replies.len() as u64;
        let (status, refusal) = match intake.accept(&self.broker, replies).await {
            Ok(()) => {
                self.count(Tally::ReplyRouted, count);
                return Outcome::Settled;
            }
            Err(Refusal::Storage(error)) => {
                self.warn(format_args!(
                    "cannot store a reply, so its event is sent again: {error}"
                ));
                return Outcome::Postponed;
            }
            Err(refusal @ Refusal::TooLarge(_)) => (StatusCode::PAYLOAD_TOO_LARGE, refusal),
            Err(refusal @ Refusal::HopLimit) => (StatusCode::BAD_REQUEST, refusal),
        };
        unroutable(target, status, format!("reply refused: {refusal}"))
    }
}

/// Gives a reply its original's hop count, whatever it claims, and its trace if it has none.
fn continue_chain(reply: &Event, original: &Event) -> Event {
    let mut next = reply.edit(|kind, name| kind != FieldKind::Note && name != HOPS_LEFT);
    if let Some(hops) = original.note(HOPS_NOTE) {
        next.attribute(HOPS_LEFT, hops);
    }
    if reply.field(FieldKind::Header, "traceparent").is_none() {
        for name in ["traceparent", "tracestate", "baggage"] {
            if let Some(value) = original.field(FieldKind::Header, name)
                && reply.field(FieldKind::Header, name).is_none()
            {
                next.push(FieldKind::Header, name, value);
            }
        }
    }
    next.build()
}

/// Fails the delivery as if the subscriber had answered `status` and given the reason.
fn unroutable(target: &Target, status: StatusCode, mut reason: String) -> Outcome {
    reason.truncate(reason.floor_char_boundary(MAX_ERROR_BODY));
    let failure = Failure {
        destination: target.name.clone(),
        status: Some(status.as_u16()),
        body: reason.clone().into_bytes(),
        reason,
        ..Failure::default()
    };
    Outcome::Failed {
        failure: Box::new(failure),
        retryable: is_retryable(status),
        retry_after: None,
    }
}
