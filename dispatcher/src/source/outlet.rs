//! Takes one event through its retries, to the sink, the dead-letter sink or the store.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use switchyard_event::{Event, EventBuilder};
use switchyard_filter::{Candidate, HOPS_NOTE};
use switchyard_resources::Sender;
use switchyard_routing::{
    BrokerRoute, Delivery, HOPS_LEFT, MAX_FIELD_BYTES, Refusal, SourceRoute, TriggerRoute,
};
use switchyard_storage::Offset;
use tokio_util::sync::CancellationToken;

use super::conversion::{SOURCE_ID, TOPIC};
use super::{RETRY_PAUSE, pause};
use crate::budget::{Parcel, Tenant};
use crate::dead_letters::ONLY_POSITION_KEPT;
use crate::delivery::Courier;
use crate::engine::{Attempt, Leg, Outcome, backoff};
use crate::failure::Failure;
use crate::supervisor::Services;

/// What is stored of an event that is too large for the store, and how much of each.
const REFERENCE: [&str; 6] = ["specversion", "id", "source", "type", TOPIC, SOURCE_ID];
const REFERENCE_VALUE_BYTES: usize = 1024;

/// How often an event may go from a source straight to a KafkaSink.
const MAX_HOPS: i64 = 255;

pub(super) struct Outlet {
    pub(super) services: Arc<Services>,
    pub(super) tenant: Arc<Tenant>,
    courier: Courier,
    delivery: Delivery,
}

impl Outlet {
    pub(super) fn new(services: Arc<Services>, route: &SourceRoute) -> Self {
        // To a courier, a source is a Trigger that has a dead-letter store and no Broker.
        let store = BrokerRoute {
            partition_by: "partitionkey".into(),
            dead_letters: route.dead_letters.clone(),
            ..Default::default()
        };
        let sender = TriggerRoute {
            uid: route.uid.clone(),
            namespace: route.namespace.clone(),
            name: format!("kafkasource/{}", route.name),
            delivery: route.delivery.clone(),
            ..Default::default()
        };
        let courier = Courier::new(services.clone(), store.into(), sender.into());
        let subject = Sender::KafkaSource.subject(&route.namespace, &route.name);
        Self {
            courier: courier.sending_as(subject).discarding_replies(),
            tenant: services.budget.tenant(&route.namespace),
            delivery: route.delivery.clone().unwrap_or_default(),
            services,
        }
    }

    pub(super) fn subject(&self) -> &str {
        &self.courier.subject
    }

    /// The event, charged to the memory budget.
    pub(super) fn parcel(&self, event: &Event, partition: u32, offset: Offset) -> Arc<Parcel> {
        let counted = self.may_loop().then(|| one_hop_on(event));
        let event = counted.as_ref().unwrap_or(event);
        let candidate = Arc::new(Candidate::new(event, partition, offset));
        Parcel::new(candidate, None, self.services.clock.now(), &self.tenant).hold()
    }

    fn may_loop(&self) -> bool {
        self.delivery.subscriber.sink.is_some() || self.dead_letters_go_to_kafka()
    }

    fn dead_letters_go_to_kafka(&self) -> bool {
        self.delivery.dead_letter_sink.as_ref().is_some_and(|endpoint| endpoint.sink.is_some())
    }

    /// Where the event ended, or `None` if its partition was revoked first.
    pub(super) async fn deliver(
        &self,
        parcel: Arc<Parcel>,
        revoked: &CancellationToken,
    ) -> Option<Leg> {
        if self.delivery.subscriber.sink.is_some() && is_out_of_hops(&parcel) {
            return Box::pin(self.reject(parcel, Refusal::HopLimit.to_string(), revoked)).await;
        }
        match self.try_leg(Leg::Subscriber, &parcel, None, revoked).await? {
            Ok(()) => Some(Leg::Subscriber),
            Err(failure) => Box::pin(self.dead_letter(parcel, failure, revoked)).await,
        }
    }

    /// The same for an event that can never go to the sink.
    pub(super) async fn reject(
        &self,
        parcel: Arc<Parcel>,
        reason: String,
        revoked: &CancellationToken,
    ) -> Option<Leg> {
        let destination = self.delivery.subscriber.url.clone();
        let failure = Failure { destination, reason, attempts: 1, ..Failure::default() };
        self.dead_letter(parcel, failure, revoked).await
    }

    async fn dead_letter(
        &self,
        mut parcel: Arc<Parcel>,
        mut failure: Failure,
        revoked: &CancellationToken,
    ) -> Option<Leg> {
        if self.dead_letters_go_to_kafka() && is_out_of_hops(&parcel) {
            failure.reason += "; at the hop limit, so not written to the dead-letter sink";
        } else if self.delivery.dead_letter_sink.is_some() {
            match self.try_leg(Leg::DeadLetterSink, &parcel, Some(&failure), revoked).await? {
                Ok(()) => return Some(Leg::DeadLetterSink),
                Err(second) => {
                    failure.reason += &format!("; then the dead-letter sink: {}", second.reason);
                }
            }
        }
        let Candidate { partition, offset, event } = &*parcel.candidate;
        if event.data().map_or(0, Bytes::len) > self.services.intake.max_event_size()
            || event.packed_fields().len() > MAX_FIELD_BYTES
        {
            failure.reason += ONLY_POSITION_KEPT;
            parcel = self.parcel(&reference_to(event), *partition, *offset);
        }
        self.try_leg(Leg::DeadLetterStore, &parcel, Some(&failure), revoked).await?.ok()?;
        Some(Leg::DeadLetterStore)
    }

    async fn try_leg(
        &self,
        leg: Leg,
        parcel: &Arc<Parcel>,
        cause: Option<&Failure>,
        revoked: &CancellationToken,
    ) -> Option<Result<(), Failure>> {
        let (policy, cause) = (&self.delivery.retry, cause.cloned().map(Arc::new));
        let mut attempts = 0u32;
        loop {
            let (parcels, number) = (vec![parcel.clone()], attempts.saturating_add(1));
            let attempt = Attempt { leg, parcels, failure: cause.clone(), sharers: 1, number };
            let wait: Duration = match self.courier.attempt(attempt).await {
                Outcome::Settled | Outcome::Replied => return Some(Ok(())),
                Outcome::Unstored(_) | Outcome::Postponed => RETRY_PAUSE,
                Outcome::Failed { failure, retryable, retry_after } => {
                    attempts = attempts.saturating_add(1);
                    if !retryable || attempts > policy.retries {
                        return Some(Err(Failure { attempts, ..*failure }));
                    }
                    backoff::wait(policy, attempts, retry_after)
                }
            };
            if !pause(wait, revoked).await {
                return None;
            }
        }
    }
}

/// A KafkaSink may write to a topic that a source reads, with no Broker between to count the hops.
fn one_hop_on(event: &Event) -> Event {
    let before = event.attribute(HOPS_LEFT).and_then(|hops| hops.parse::<i64>().ok());
    let left = before.map_or(MAX_HOPS, |hops| hops.saturating_sub(1).clamp(0, MAX_HOPS));
    event.edit(|_, name| name != HOPS_LEFT).attribute(HOPS_LEFT, &left.to_string()).build()
}

fn is_out_of_hops(parcel: &Parcel) -> bool {
    parcel.candidate.event.note(HOPS_NOTE) == Some("0")
}

fn reference_to(event: &Event) -> Event {
    let mut reference = EventBuilder::default();
    for (name, value) in event.attributes().filter(|(name, _)| REFERENCE.contains(name)) {
        reference.attribute(name, &value[..value.floor_char_boundary(REFERENCE_VALUE_BYTES)]);
    }
    reference.build()
}
