//! Sends a source's redriven dead letters the way that its records go.

use std::time::Duration;

use switchyard_event::Event;
use switchyard_model::Offset;
use switchyard_storage::Result;
use tokio_util::sync::CancellationToken;

use super::{Source, appending, pause};
use crate::dead_letters::Queue;

const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn run(source: &Source, revoked: &CancellationToken) {
    let queue = Queue::new(&*source.outlet.services.storage, &source.route.dead_letters.name);
    while pause(POLL_INTERVAL, revoked).await {
        if let Err(error) = drain(source, &queue, revoked).await {
            source.warn("a KafkaSource cannot look for redriven dead letters", error);
        }
    }
}

async fn drain(source: &Source, queue: &Queue<'_>, revoked: &CancellationToken) -> Result<()> {
    while let Some(letters) = revoked.run_until_cancelled(queue.peek()).await {
        let mut settled = Vec::new();
        for (offset, event) in letters? {
            if revoked.is_cancelled() || !send(source, event, revoked).await {
                break;
            }
            settled.push(offset);
        }
        if settled.is_empty() {
            break;
        }
        queue.settle(settled).await?;
    }
    Ok(())
}

/// Whether the event was settled before the partition was revoked.
async fn send(source: &Source, event: Event, revoked: &CancellationToken) -> bool {
    let number = |name| event.attribute(name).and_then(|it| it.parse::<Offset>().ok());
    let partition = number("knativekafkapartition").unwrap_or_default() as u32;
    let offset = number("knativekafkaoffset").unwrap_or_default();
    if let Some(broker) = &source.route.broker {
        return appending::store_one(source, broker, partition, (offset, event), revoked).await;
    }
    let parcel = source.outlet.parcel(&event, partition, offset);
    let ending = source.outlet.deliver(parcel, revoked).await;
    ending.inspect(|&leg| source.counters.ended_on(leg).inc()).is_some()
}
