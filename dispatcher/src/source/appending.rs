//! A partition's way into one of our own Brokers: in batches, one at a time, with no request.

use switchyard_event::Event;
use switchyard_routing::{Refusal, Uid};
use switchyard_storage::{Offset, StorageError};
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
        while bytes < BATCH_BYTES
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

impl Appender<'_> {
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
                    let leg = outlet.reject(parcel, refusal.to_string(), self.revoked).await;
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

    /// Tries until the Broker has the events or refuses them. An outage uses no attempts.
    async fn append(&self, part: &[(Offset, Event)]) -> Result<Option<Refusal>, Revoked> {
        let services = &self.source.outlet.services;
        loop {
            let broker = services.routes.current().brokers().get(self.broker).cloned();
            if let Some(broker) = broker {
                let events = part.iter().map(|(_, event)| event.clone()).collect();
                match services.intake.accept(&broker, events).await {
                    // Such as a record with no key for a compacted topic, which no retry mends.
                    Err(refusal @ Refusal::Storage(StorageError::Invalid(_))) => {
                        return Ok(Some(refusal));
                    }
                    Err(Refusal::Storage(error)) => {
                        self.source.warn("a KafkaSource cannot write to its Broker", error);
                    }
                    answer => return Ok(answer.err()),
                }
            }
            if !pause(RETRY_PAUSE, self.revoked).await {
                return Err(Revoked);
            }
        }
    }
}
