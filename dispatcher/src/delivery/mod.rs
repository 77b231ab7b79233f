//! Making one attempt: to a subscriber, a dead-letter sink or the dead-letter store.

mod chain;
mod http;
mod refusal;
mod reply;
mod response;
mod signing;
mod sink;
mod store;
mod timing;
mod traced;
mod turns;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use switchyard_auth::signature::Signer;
use switchyard_event::http::{
    BUDGET_HEADER, HeaderLines, Headers, claims_event, encode_batch, encode_binary,
    encode_structured,
};
use switchyard_model::{BrokerRoute, Delivery, TriggerRoute};
use switchyard_resources::Sender;
use switchyard_runtime::{HEAVY_BYTES, step_aside_if};
use switchyard_telemetry::{Throttle, trace};
use tokio::time::{Instant, timeout_at};

use self::chain::{Chain, with_hop_count};
pub(crate) use self::http::Clients;
pub use self::http::fuzz::response as fuzz_response;
use self::http::{Body, NoAnswer, Target};
use self::refusal::unroutable;
use self::response::{error_extensions, is_retryable, retry_after};
use self::traced::Sending;
pub(crate) use self::turns::Turns;
use crate::engine::{Attempt, Leg, Outcome};
use crate::failure::{Failure, MAX_ERROR_BODY};
use crate::metrics::{Tallies, Tally, Timings};
use crate::supervisor::Services;
use crate::traffic::Meter;
use ::http::{HeaderValue, Response, StatusCode};

/// A body that is no reply is read this far, and for this long, so that its connection can be
/// used again.
const MAX_IGNORED_BODY: usize = 64 * 1024;
const IGNORED_BODY_PATIENCE: Duration = Duration::from_secs(1);
/// Stands in for a timeout too long to be an instant.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Makes the attempts of one version of one Trigger.
pub(crate) struct Courier {
    services: Arc<Services>,
    pub(crate) broker: Arc<BrokerRoute>,
    pub(crate) route: Arc<TriggerRoute>,
    subscriber: Option<Target>,
    dead_letter_sink: Option<Target>,
    signer: Option<Signer>,
    /// Who the policies of a Broker or a KafkaSink take it for.
    pub(crate) subject: String,
    /// A source takes no replies.
    is_source: bool,
    /// From then on its attempts wait while replies are over a quota. All versions share it.
    has_replied: Arc<AtomicBool>,
    tallies: Tallies,
    meter: Meter,
    timings: Timings,
    warnings: Throttle,
}

impl Courier {
    pub(crate) fn new(
        services: Arc<Services>,
        broker: Arc<BrokerRoute>,
        route: Arc<TriggerRoute>,
    ) -> Self {
        let delivery = route.delivery.as_ref();
        let target = |endpoint| Target::new(endpoint, &route.namespace, &services.clients);
        // A guest's dead-letter sink may be its host's. A source has no Broker, and so no host.
        let is_guest = !broker.namespace.is_empty() && broker.namespace != route.namespace;
        let sink = delivery.and_then(|d| d.dead_letter_sink.as_ref()).map(target);
        Self {
            subscriber: delivery.map(|delivery| target(&delivery.subscriber)),
            dead_letter_sink: if is_guest { sink.map(Target::named_by_origin) } else { sink },
            signer: delivery.and_then(|delivery| Signer::new(&delivery.signing_keys)),
            subject: Sender::Trigger.subject(&route.namespace, &route.name),
            is_source: false,
            has_replied: Arc::default(),
            tallies: Tallies::default(),
            meter: Meter::default(),
            timings: Timings::default(),
            warnings: Throttle::new(),
            services,
            broker,
            route,
        }
    }

    /// An edit must not be a way around the quota on replies.
    pub(crate) fn succeeding(self, former: &Self) -> Self {
        Self { has_replied: former.has_replied.clone(), ..self }
    }

    pub(crate) fn for_source(self, subject: String) -> Self {
        Self { subject, is_source: true, ..self }
    }

    pub(crate) async fn attempt(&self, attempt: Attempt) -> Outcome {
        if trace::is_on() {
            return Box::pin(self.attempt_traced(attempt)).await;
        }
        self.make_attempt(attempt).await
    }

    async fn make_attempt(&self, attempt: Attempt) -> Outcome {
        let Some(first) = attempt.parcels.first() else { return Outcome::Settled };
        let (outcome, ending) = match (&attempt.failure, &self.subscriber, &self.dead_letter_sink) {
            (None, None, _) => return Outcome::Postponed,
            (None, Some(subscriber), _) => {
                if self.has_replied.load(Ordering::Relaxed)
                    && let Err(over) =
                        self.services.intake.quotas().check_replies(&self.broker, &self.route)
                {
                    return Outcome::Unstored(format!("replies wait, as {over}"));
                }
                let outcome = self.post(subscriber, &attempt).await;
                let failed = matches!(outcome, Outcome::Failed { .. });
                self.count(if failed { Tally::AttemptFailed } else { Tally::AttemptSucceeded }, 1);
                (outcome, Tally::Delivered)
            }
            (Some(_), _, Some(sink)) if attempt.leg == Leg::DeadLetterSink => {
                (Box::pin(self.post(sink, &attempt)).await, Tally::SentToDeadLetterSink)
            }
            (Some(failure), ..) => {
                let storing = self.store_dead_letter(&first.candidate.event, failure);
                (Box::pin(storing).await, Tally::StoredAsDeadLetter)
            }
        };
        self.meter.note(
            &self.route.uid,
            &outcome,
            attempt.parcels.len(),
            attempt.failure.is_some(),
        );
        if outcome.is_settled() {
            self.timings.delivered(&self.broker, &self.route, &attempt);
            self.count(ending, attempt.parcels.len() as u64);
        } else if self.warnings.allows()
            && let Some(error) = outcome.error()
        {
            let (namespace, trigger) = (&self.route.namespace, &self.route.name);
            tracing::warn!(namespace, trigger, error, "a delivery failed");
        }
        outcome
    }

    pub(crate) fn count(&self, tally: Tally, count: u64) {
        self.tallies.add(tally, count, &self.broker, &self.route);
    }

    async fn post(&self, target: &Target, attempt: &Attempt) -> Outcome {
        let Some(delivery) = &self.route.delivery else { return Outcome::Postponed };
        if let Some(sink) = &target.sink {
            let flight = self.timings.begin(&self.broker, &self.route);
            let outcome = Box::pin(self.write_to_sink(sink, target, attempt, delivery)).await;
            flight.iter().for_each(|flight| flight.answered(attempt, None));
            return outcome;
        }
        let bearer = match target.audience.as_deref().map(|it| self.bearer(it)).transpose() {
            Ok(bearer) => bearer,
            Err(why) => return Outcome::Unstored(why),
        };
        let deadline = Instant::now() + delivery.timeout.min(LONGEST_TIMEOUT);
        let bequeath =
            || Chain::of(&attempt.parcels, attempt.sharers).bequeath(attempt.parcels.len());
        let budget = match target.own_broker.then(bequeath).transpose() {
            Ok(budget) => budget,
            Err(reason) => return unroutable(target, StatusCode::BAD_REQUEST, reason),
        };
        let sending = Sending::to(target);
        let encode = |headers: &mut HeaderLines| {
            let body = self.encode(target, attempt, delivery, headers);
            sending.pass_on(headers);
            if let Some(bearer) = &bearer {
                headers.set("authorization", bearer.as_bytes());
            }
            if let Some(budget) = budget {
                headers.set(BUDGET_HEADER, budget.to_string().as_bytes());
            }
            if let Some(signer) = &self.signer {
                signing::sign(signer, &self.route.uid, attempt, headers, &body);
            }
            body
        };
        let flight = self.timings.begin(&self.broker, &self.route);
        let is_heavy =
            (delivery.structured || delivery.batching.is_some() || self.signer.is_some())
                && attempt.bytes() > HEAVY_BYTES;
        let encode = |headers: &mut HeaderLines| step_aside_if(is_heavy, || encode(headers));
        let answer = timeout_at(deadline, target.post(encode)).await;
        let status = answer.as_ref().ok().and_then(|it| it.as_ref().ok()).map(Response::status);
        sending.end(status);
        flight.iter().for_each(|flight| flight.answered(attempt, status));
        match answer {
            Ok(Ok(response)) if response.status().is_success() => {
                self.succeed(target, attempt, response, deadline).await
            }
            // A quota of ours slows a delivery down, and must not use up its retries.
            Ok(Ok(response))
                if target.is_ours && response.status() == StatusCode::TOO_MANY_REQUESTS =>
            {
                Box::pin(read_ignored(response.into_body())).await;
                Outcome::Unstored(format!("{} is over its quota", target.name))
            }
            Ok(Ok(response)) => Box::pin(refused(target, response)).await,
            Ok(Err(NoAnswer(cause))) => unanswered(target, cause),
            Err(_) => unanswered(target, format!("no answer within {:?}", delivery.timeout)),
        }
    }

    /// Its absence is no fault of the destination's, so the event waits and uses no attempt.
    fn bearer(&self, audience: &str) -> Result<HeaderValue, String> {
        let header = self.services.routes.authorization(&self.route.uid, audience);
        let mut header = (header.and_then(|it| HeaderValue::try_from(it).ok()))
            .ok_or_else(|| format!("waiting for a token for the audience {audience:?}"))?;
        header.set_sensitive(true);
        Ok(header)
    }

    async fn succeed(
        &self,
        target: &Target,
        attempt: &Attempt,
        response: Response<Body<'_>>,
        deadline: Instant,
    ) -> Outcome {
        let may_be_reply = !self.is_source
            && attempt.leg == Leg::Subscriber
            && response.status() == StatusCode::OK;
        if !self.is_source && claims_event(response.headers()) {
            // Knative's Kafka broker takes a reply from any 2xx, even a dead-letter sink's.
            if may_be_reply || self.broker.as_knative {
                return Box::pin(self.route_reply(target, attempt, response, deadline)).await;
            }
            self.ignore_reply(attempt.leg, response.status());
        }
        if !response.body().is_finished() {
            let ignored = Box::pin(read_ignored(response.into_body())).await;
            if may_be_reply && !ignored.is_empty() {
                self.count(Tally::ReplyNotAnEvent, 1);
            }
        }
        Outcome::Settled
    }

    fn encode(
        &self,
        target: &Target,
        attempt: &Attempt,
        delivery: &Delivery,
        headers: &mut HeaderLines,
    ) -> Bytes {
        let mut events = attempt.parcels.iter().map(|parcel| {
            let mut event = Cow::Borrowed(&parcel.candidate.event);
            if let Some(failure) = &attempt.failure {
                event = Cow::Owned(failure.describe_on(&event));
            }
            if target.own_broker { Cow::Owned(with_hop_count(&event)) } else { event }
        });
        let to_subscriber = attempt.leg == Leg::Subscriber;
        let single =
            if to_subscriber && delivery.batching.is_some() { None } else { events.next() };
        let body = match single {
            None => encode_batch(&events.collect::<Vec<_>>(), headers),
            Some(event) if delivery.structured => encode_structured(&event, headers),
            Some(event) => encode_binary(&event, self.services.header_encoding, headers),
        };
        if to_subscriber && !self.is_source {
            headers.set("prefer", b"reply");
        }
        if to_subscriber && delivery.timing {
            timing::stamp(&attempt.parcels, headers);
        }
        headers.set("kn-namespace", self.route.namespace.as_bytes());
        body
    }
}

/// The start of a body whose status has already decided the attempt.
async fn read_ignored(mut body: Body<'_>) -> BytesMut {
    let mut read = BytesMut::new();
    let reading = async {
        if body.read(&mut read, MAX_IGNORED_BODY).await.is_ok() {
            body.finish_sending().await;
        }
    };
    tokio::time::timeout(IGNORED_BODY_PATIENCE, reading).await.ok();
    read
}

async fn refused(target: &Target, response: Response<Body<'_>>) -> Outcome {
    let (head, body) = response.into_parts();
    let body = read_ignored(body).await;
    let failure = Failure {
        destination: target.name.clone(),
        reason: format!("answered {}", head.status),
        status: Some(head.status.as_u16()),
        body: body[..body.len().min(MAX_ERROR_BODY)].to_vec(),
        extensions: error_extensions(&head.headers),
        attempts: 0,
    };
    Outcome::Failed {
        failure: Box::new(failure),
        retryable: is_retryable(head.status),
        retry_after: retry_after(head.status, &head.headers),
    }
}

fn unanswered(target: &Target, reason: String) -> Outcome {
    let failure = Failure { destination: target.name.clone(), reason, ..Failure::default() };
    Outcome::Failed { failure: Box::new(failure), retryable: true, retry_after: None }
}
