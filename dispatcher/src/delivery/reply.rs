//! Putting a subscriber's reply back into the Broker.

use bytes::BytesMut;
use http::header::CONTENT_ENCODING;
use http::{HeaderValue, Response, StatusCode};
use switchyard_event::http::decode_with;
use switchyard_intake::{Origin, Recipient};
use switchyard_runtime::{HEAVY_BYTES, step_aside_if};
use switchyard_telemetry::Throttle;
use tokio::time::{Instant, timeout_at};

use super::chain::Chain;
use super::http::{Body, NoAnswer, Target};
use super::refusal::unroutable;
use super::{Courier, unanswered};
use crate::engine::{Attempt, Leg, Outcome};
use crate::metrics::Tally;

/// A longer reply waits for one of a few turns, so that replies cannot outgrow the budget.
const SMALL_REPLY: usize = 32 * 1024;

impl Courier {
    /// The delivery succeeds, but whoever wrote the subscriber expects that event to go on.
    pub(super) fn ignore_reply(&self, leg: Leg, status: StatusCode) {
        self.count(Tally::ReplyIgnored, 1);
        let why = match leg {
            Leg::Subscriber => {
                format!("it came with status {status}; answer 200 to have it routed")
            }
            _ => "it came from the dead-letter sink".into(),
        };
        let remark = format!("a reply was ignored: {why}");
        // Not the Trigger's own throttle, or these would crowd out its failures.
        static WARNINGS: Throttle = Throttle::new();
        if WARNINGS.allows() {
            let (namespace, trigger) = (&self.route.namespace, &self.route.name);
            tracing::warn!(namespace, trigger, "{remark}");
        }
        self.meter.remark(&self.route.uid, remark);
    }

    /// A delivery succeeds only once its reply is stored.
    pub(super) async fn route_reply(
        &self,
        target: &Target,
        attempt: &Attempt,
        response: Response<Body<'_>>,
        deadline: Instant,
    ) -> Outcome {
        let intake = &self.services.intake;
        let (head, mut body) = response.into_parts();
        // Base64 and the envelope make a structured reply larger than its record.
        let limit = switchyard_model::record_limit(intake.max_event_size()).saturating_mul(2);
        let mut read = BytesMut::new();
        let mut ending = timeout_at(deadline, body.read(&mut read, SMALL_REPLY)).await;
        let _turn;
        if matches!(ending, Ok(Ok(()))) && read.len() > SMALL_REPLY {
            // The wait is not the subscriber's doing, so it uses neither its time nor a retry.
            let asked = Instant::now();
            let turn = self.services.large_replies.take(&self.route.namespace, &self.route.name);
            let Ok(turn) = timeout_at(deadline, turn).await else { return Outcome::Postponed };
            _turn = turn;
            ending = timeout_at(deadline + asked.elapsed(), body.read(&mut read, limit)).await;
        }
        let body = match ending {
            Ok(Ok(())) if read.len() <= limit => read.freeze(),
            Ok(Ok(())) => {
                let reason = format!("the reply is longer than {limit} bytes");
                return unroutable(target, StatusCode::PAYLOAD_TOO_LARGE, reason);
            }
            Ok(Err(NoAnswer(cause))) => return unanswered(target, cause),
            Err(_) => return unanswered(target, "the reply did not end in time".into()),
        };
        // The policies of this moment apply, whatever this version of the Trigger began with.
        let table = self.services.routes.current();
        let broker = Recipient::Broker(
            table.brokers().get(&self.broker.uid).unwrap_or(&self.broker).clone(),
        );
        drop(table);
        let is_empty = body.is_empty();
        let decoded = match head.headers.get(CONTENT_ENCODING).filter(|it| is_compression(it)) {
            Some(coding) => {
                Err(format!("it has Content-Encoding {coding:?}; send it uncompressed"))
            }
            None => step_aside_if(body.len() > HEAVY_BYTES, || {
                decode_with(&head.headers, body, self.services.header_encoding, broker.extensions())
            })
            .map_err(|invalid| invalid.to_string()),
        };
        let replies = match decoded {
            Ok(replies) => replies,
            Err(invalid) => {
                self.count(Tally::ReplyMalformed, 1);
                // Knative takes stray headers with no body for no reply.
                if is_empty && self.broker.as_knative {
                    return Outcome::Settled;
                }
                return unroutable(
                    target,
                    StatusCode::BAD_GATEWAY,
                    format!("malformed reply: {invalid}"),
                );
            }
        };
        let chain = Chain::of(&attempt.parcels, attempt.sharers);
        let budget = match chain.bequeath(replies.len()) {
            Ok(budget) => budget,
            Err(why) => {
                return unroutable(
                    target,
                    StatusCode::BAD_REQUEST,
                    format!("reply refused: {why}"),
                );
            }
        };
        let original = &attempt.parcels[0].candidate.event;
        let count = replies.len() as u64;
        let replies: Vec<_> =
            replies.into_iter().map(|it| chain.continue_with(&it, budget, original)).collect();
        if count > 0 {
            self.has_replied.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        let origin = Origin::Reply { subject: &self.subject, trigger: &self.route };
        let Err(refusal) = intake.admit(&broker, origin, replies).await else {
            self.count(Tally::ReplyRouted, count);
            return if count > 0 { Outcome::Replied } else { Outcome::Settled };
        };
        let cause = self.cause_of(&refusal, &self.broker.namespace);
        match refusal.is_permanent() {
            true => unroutable(target, refusal.status(), format!("reply refused: {cause}")),
            false => Outcome::Unstored(format!("cannot store a reply: {cause}")),
        }
    }
}

/// We ask for none, and subscribers would get the packed bytes without the header.
fn is_compression(coding: &HeaderValue) -> bool {
    let harmless: [&[u8]; 4] = [b"", b"identity", b"utf-8", b"utf8"];
    !harmless.iter().any(|name| coding.as_bytes().eq_ignore_ascii_case(name))
}
