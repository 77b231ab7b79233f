//! The one way into a Broker's log or a KafkaSink's topics: policy, size, quota, stamp, append.

mod origin;
mod quota;
mod refusal;
mod sinks;
mod stamp;
pub mod traces;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use switchyard_event::{Event, check_strictly};
use switchyard_filter::Permit;
use switchyard_model::{Admission, BrokerRoute, Feature, MAX_FIELD_BYTES};
use switchyard_revisions::Routes;
use switchyard_storage::Storage;
use switchyard_telemetry::{CounterFamily, counter, metrics_enabled, trace};
use tokio::task::yield_now;

pub use self::origin::{Origin, Recipient};
pub use self::quota::{OverQuota, Quotas};
pub use self::refusal::Refusal;
pub use self::sinks::Sinks;
use crate::traces::Appending;

/// The most data that any process lets one event carry, in bytes.
pub const LARGEST_EVENT: usize = 64 << 20;

static PRODUCED: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_events_produced_total",
        "Events stored in a Broker's log.",
        &["namespace", "broker", "topic", "partition"],
    )
});

#[derive(Clone)]
pub struct Intake(Arc<Shared>);

struct Shared {
    storage: Arc<dyn Storage>,
    routes: Routes,
    sinks: Sinks,
    max_event_size: usize,
    quotas: Quotas,
}

impl Intake {
    pub fn new(
        storage: Arc<dyn Storage>,
        routes: Routes,
        sinks: Sinks,
        max_event_size: usize,
    ) -> Self {
        let quotas = Quotas::new(storage.clone(), routes.clone());
        Self(Arc::new(Shared { storage, routes, sinks, max_event_size, quotas }))
    }

    /// For asking whether there is room before any work is done. Only [`Self::admit`] uses it up.
    pub fn quotas(&self) -> &Quotas {
        &self.0.quotas
    }

    /// The most data that one event may carry, in bytes.
    pub fn max_event_size(&self) -> usize {
        self.0.max_event_size
    }

    /// Returns once all the events are stored. If one breaks a rule, none is stored; after a
    /// failure of storage, some may be.
    pub async fn admit(
        &self,
        recipient: &Recipient,
        origin: Origin<'_>,
        events: impl Into<Cow<'_, [Event]>>,
    ) -> Result<(), Refusal> {
        let mut events = events.into();
        if events.is_empty() {
            return Ok(());
        }
        // What is rare is boxed, so that it does not enlarge every request's future.
        if let Some(admission) = recipient.admission() {
            Box::pin(self.check_policy(admission, recipient, origin, &mut events)).await?;
        }
        // What was accepted once is held only to its topic's limit, as ours may have been lowered.
        if !matches!(origin, Origin::Redrive { .. } | Origin::Delivery { .. }) {
            events.iter().try_for_each(|event| self.check_size(event))?;
        }
        let charged = self.0.quotas.charge(recipient, origin, &events)?;
        let stored = match recipient {
            Recipient::Broker(broker) => self.append(broker, origin, events).await,
            Recipient::Sink(sink) => {
                Box::pin(self.0.sinks.write(&sink.uid, &events, origin.keyed_by()))
                    .await
                    .map_err(Refusal::from)
            }
        };
        stored.inspect_err(|_| self.0.quotas.refund(recipient, origin, charged))
    }

    async fn check_policy(
        &self,
        admission: &Arc<Admission>,
        recipient: &Recipient,
        origin: Origin<'_>,
        events: &mut Cow<'_, [Event]>,
    ) -> Result<(), Refusal> {
        let permit = match origin {
            Origin::Request { subject: None, .. } | Origin::Redrive { .. } => return Ok(()),
            Origin::Request { subject: Some(subject), .. } | Origin::Reply { subject, .. } => {
                // First, so that a policy's filter never sees the sender's own claim.
                self.0.routes.current().attribute_to(subject, recipient.uid(), events.to_mut());
                Permit::of(admission, subject)?
            }
            Origin::Source { subject } => {
                Permit::of(admission, subject).map_err(Refusal::NoPolicyYet)?
            }
            Origin::Delivery { subject, .. } => Permit::of(admission, subject)?,
        };
        Ok(permit.check(&**events, yield_now).await?)
    }

    fn check_size(&self, event: &Event) -> Result<(), Refusal> {
        let parts = [
            ("data", event.data().map_or(0, |data| data.len()), self.0.max_event_size),
            ("attributes", event.packed_fields().len(), MAX_FIELD_BYTES),
        ];
        let excess = parts.into_iter().find(|(_, size, limit)| size > limit);
        excess.map_or(Ok(()), |(part, size, limit)| Err(Refusal::TooLarge { part, size, limit }))
    }

    async fn append(
        &self,
        broker: &BrokerRoute,
        origin: Origin<'_>,
        events: Cow<'_, [Event]>,
    ) -> Result<(), Refusal> {
        let table = self.0.routes.current();
        if !table.allows(Feature::LenientEvents) {
            events.iter().try_for_each(check_strictly).map_err(match origin {
                Origin::Source { .. } => Refusal::NoUpgradeYet,
                _ => Refusal::AwaitsUpgrade,
            })?;
        }
        let mut records = stamp::records(&table, broker, origin, &events)?;
        drop((events, table));
        let appending = trace::is_on().then(|| Appending::start(broker, &mut records));
        let stored = self.0.storage.append(&broker.log, records).await;
        if let Some(appending) = appending {
            appending.end(stored.as_ref().err());
        }
        let partitions = stored?;
        if metrics_enabled() {
            count_produced(broker, partitions);
        }
        Ok(())
    }
}

fn count_produced(broker: &BrokerRoute, mut partitions: Vec<u32>) {
    partitions.sort_unstable();
    for same in partitions.chunk_by(u32::eq) {
        let labels = [&*broker.namespace, &broker.name, broker.topic(), &same[0].to_string()];
        PRODUCED.with_label_values(&labels).inc_by(same.len() as u64);
    }
}
