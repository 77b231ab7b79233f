//! A partition's way into one of our own Brokers: in batches, one at a time, with no request.

use switchyard_event::Event;
use switchyard_filter::Permit;
use switchyard_routing::{BrokerRoute, Payer, Refusal, Uid};
use switchyard_storage::{Offset, StorageError};
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;
use tokio_util::sync::CancellationToken;

use super::feed::Feed;
use super::{RETRY_PAUSE, Source, pause};
use crate::engine::Leg;

/// A batch is closed once its events come to this.
const BATCH_BYTES: usize = 256 * 1024;

struct Appender<'a> {
    source: &'a Source,
    broker: &'a Uid,
    partition: u32,
    revoked: &'a CancellationToken,
}

/// The partition was revoked before the work was done.
struct Revoked;

pub(super) async fn run(
    source: &Source,
    broker: &Uid,
    mut feed: Feed<'_>,
    revoked: &CancellationToken,
) {
    let appender = Appender { source, broker, partition: feed.partition(), revoked };
    while !revoked.is_cancelled() && revoked.run_until_cancelled(feed.fill()).await.is_some() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let (most_events, most_bytes) = appender.portion();
        while bytes < BATCH_BYTES.min(most_bytes)
            && batch.len() < most_events
            && let Some((offset, event)) = feed.next_event()
        {
            bytes += event.size();
            batch.push((offset, event));
            consume_budget().await;
        }
        if appender.store(&batch).await.is_err() {
            return;
        }
        feed.settle(None);
    }
}

/// Whether the event was settled before the partition was revoked.
pub(super) async fn store_one(
    source: &Source,
    broker: &Uid,
    partition: u32,
    event: (Offset, Event),
    revoked: &CancellationToken,
) -> bool {
    Appender { source, broker, partition, revoked }.store(&[event]).await.is_ok()
}

impl Appender<'_> {
    /// The events and the bytes at which the Broker's quotas close a batch.
    fn portion(&self) -> (usize, usize) {
        let table = self.source.outlet.services.routes.current();
        let quota = table.brokers().get(self.broker).and_then(|broker| broker.quota.as_ref());
        quota.map_or((usize::MAX, usize::MAX), |quota| quota.portion())
    }

    /// A refused batch stores nothing, so it is halved until the events at fault stand alone.
    async fn store(&self, batch: &[(Offset, Event)]) -> Result<(), Revoked> {
        let mut parts = vec![batch];
        while let Some(part) = parts.pop() {
            match (self.append(part).await?, part) {
                (None, _) => {
                    self.source.counters.ended_on(Leg::Subscriber).inc_by(part.len() as u64);
                }
                (Some(refusal), [(offset, event)]) => {
                    let outlet = &self.source.outlet;
                    let parcel = outlet.parcel(event, self.partition, *offset);
                    let leg = outlet.reject(parcel, refusal, self.revoked).await;
                    self.source.counters.ended_on(leg.ok_or(Revoked)?).inc();
                }
                (Some(_), _) => {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
            }
        }
        Ok(())
    }

    /// `None` while no policy names the source. Its records then wait in their topic, since the
    /// policy may be a moment behind it.
    fn permit(&self, broker: &BrokerRoute) -> Option<Permit> {
        let Some(admission) = &broker.admission else { return Some(Permit::UNCONDITIONAL) };
        let permit = Permit::of(admission, self.source.outlet.subject());
        permit
            .map_err(|why| self.source.warn("a KafkaSource may not write to its Broker", why))
            .ok()
    }

    /// Tries until the Broker has the events or refuses them. An outage uses no attempts.
    async fn append(&self, part: &[(Offset, Event)]) -> Result<Option<String>, Revoked> {
        let services = &self.source.outlet.services;
        loop {
            let broker = services.routes.current().brokers().get(self.broker).cloned();
            if let Some(broker) = broker
                && let Some(permit) = self.permit(&broker)
            {
                let events = Vec::from_iter(part.iter().map(|(_, event)| event.clone()));
                if let Err(forbidden) = permit.check(&events, yield_now).await {
                    return Ok(Some(forbidden.to_string()));
                }
                let (quotas, payer) = (services.intake.quotas(), Payer::Broker(&broker));
                let charged = match quotas.admit_on_credit(payer, &events) {
                    Ok(charged) => charged,
                    Err(over) => {
                        let wait = over.wait.min(RETRY_PAUSE);
                        self.source.warn("a KafkaSource is slowed down", over);
                        if !pause(wait, self.revoked).await {
                            return Err(Revoked);
                        }
                        continue;
                    }
                };
                let stored = services.intake.accept(&broker, events).await;
                match stored.inspect_err(|_| quotas.refund(payer, charged)) {
                    // Such as a record with no key for a compacted topic, which no retry mends.
                    Err(refusal @ Refusal::Storage(StorageError::Invalid(_))) => {
                        return Ok(Some(refusal.to_string()));
                    }
                    Err(Refusal::Storage(error)) => {
                        self.source.warn("a KafkaSource cannot write to its Broker", error);
                    }
                    answer => return Ok(answer.err().map(|refusal| refusal.to_string())),
                }
            }
            if !pause(RETRY_PAUSE, self.revoked).await {
                return Err(Revoked);
            }
        }
    }
}
