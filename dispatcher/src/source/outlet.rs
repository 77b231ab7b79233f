//! Takes one event through its retries, to the sink, the dead-letter sink or the store.

use std::sync::Arc;

use switchyard_event::Event;
use switchyard_filter::{Candidate, HOPS_NOTE};
use switchyard_intake::Refusal;
use switchyard_model::{BrokerRoute, Delivery, HOPS_LEFT, Offset, SourceRoute, TriggerRoute};
use switchyard_resources::Sender;
use tokio_util::sync::CancellationToken;

use super::pause;
use crate::budget::{Parcel, Tenant};
use crate::delivery::Courier;
use crate::engine::{Attempt, Leg, Outcome, Stage};
use crate::failure::Failure;
use crate::supervisor::Services;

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
            courier: courier.for_source(subject),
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
        let may_loop =
            self.goes_to_kafka(Leg::Subscriber) || self.goes_to_kafka(Leg::DeadLetterSink);
        let counted = may_loop.then(|| one_hop_on(event));
        let event = counted.as_ref().unwrap_or(event);
        let candidate = Arc::new(Candidate::new(event, partition, offset));
        Parcel::new(candidate, None, self.services.clock.now(), &self.tenant).hold()
    }

    fn goes_to_kafka(&self, leg: Leg) -> bool {
        let endpoint = match leg {
            Leg::Subscriber => Some(&self.delivery.subscriber),
            Leg::DeadLetterSink => self.delivery.dead_letter_sink.as_ref(),
            Leg::DeadLetterStore => None,
        };
        endpoint.is_some_and(|endpoint| endpoint.sink.is_some())
    }

    /// Where the event ended, or `None` if its partition was revoked first.
    pub(super) async fn deliver(
        &self,
        parcel: Arc<Parcel>,
        revoked: &CancellationToken,
    ) -> Option<Leg> {
        self.deliver_from(Stage::FIRST, parcel, revoked).await
    }

    /// The same for an event that its Broker has refused for good.
    pub(super) async fn reject(
        &self,
        parcel: Arc<Parcel>,
        refusal: &Refusal,
        revoked: &CancellationToken,
    ) -> Option<Leg> {
        let mut stage = Stage::FIRST;
        stage.advance(&self.outcome_of(refusal), Some(&self.delivery));
        self.deliver_from(stage, parcel, revoked).await
    }

    async fn deliver_from(
        &self,
        mut stage: Stage,
        parcel: Arc<Parcel>,
        revoked: &CancellationToken,
    ) -> Option<Leg> {
        loop {
            let (leg, number) = (stage.leg, stage.attempts.saturating_add(1));
            let outcome = if self.goes_to_kafka(leg) && is_out_of_hops(&parcel) {
                self.outcome_of(&Refusal::HopLimit)
            } else {
                let (parcels, failure) = (vec![parcel.clone()], stage.failure.clone());
                self.courier.attempt(Attempt { leg, parcels, failure, sharers: 1, number }).await
            };
            if outcome.is_settled() {
                return Some(leg);
            }
            let wait = stage.advance(&outcome, Some(&self.delivery));
            if stage.leg == leg && !pause(wait, revoked).await {
                return None;
            }
        }
    }

    fn outcome_of(&self, refusal: &Refusal) -> Outcome {
        let destination = self.delivery.subscriber.url.to_string();
        let failure = Failure { destination, reason: refusal.to_string(), ..Failure::default() };
        Outcome::Failed { failure: Box::new(failure), retryable: false, retry_after: None }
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
