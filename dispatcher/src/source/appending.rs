//! A partition's way into one of our own Brokers: in batches, one at a time, with no request.

use switchyard_event::Event;
use switchyard_intake::{Origin, Recipient, Refusal};
use switchyard_model::{Offset, Uid};
use tokio::task::coop::consume_budget;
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
                    let leg = outlet.reject(parcel, &refusal, self.revoked).await;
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

    /// Tries until the Broker has the events or refuses them for good. Waiting uses no attempts.
    async fn append(&self, part: &[(Offset, Event)]) -> Result<Option<Refusal>, Revoked> {
        let outlet = &self.source.outlet;
        loop {
            let broker = outlet.services.routes.current().brokers().get(self.broker).cloned();
            let mut wait = RETRY_PAUSE;
            if let Some(broker) = broker.map(Recipient::Broker) {
                let events = part.iter().map(|(_, event)| event.clone()).collect();
                let origin = Origin::Source { subject: outlet.subject() };
                match outlet.services.intake.admit(&broker, origin, events).await {
                    Err(Refusal::OverQuota(over)) => {
                        wait = wait.min(over.wait);
                        self.source.warn("a KafkaSource is slowed down", over);
                    }
                    Err(refusal) if !refusal.is_permanent() => {
                        self.source.warn("a KafkaSource cannot write to its Broker", refusal);
                    }
                    answer => return Ok(answer.err()),
                }
            }
            if !pause(wait, self.revoked).await {
                return Err(Revoked);
            }
        }
    }
}
