//! Sends a source's redriven dead letters the way that its other events go.

use std::time::Duration;

use switchyard_delivery::dead_letters::Queue;
use switchyard_event::Event;
use switchyard_storage::Result;
use tokio_util::sync::CancellationToken;

use super::{Position, Sink, pause};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

impl Sink {
    /// Goes on until it is cancelled. Only one replica at a time may run it for a source.
    pub(crate) async fn redrive(&self, cancel: &CancellationToken) {
        let Some(store) = self.deliverer.sender().dead_letters() else { return };
        let queue = Queue::new(&*self.services.storage, &store.name);
        while pause(POLL_INTERVAL, cancel).await.is_ok() {
            if let Err(error) = self.drain(&queue, cancel).await {
                self.warn("cannot look for redriven dead letters", error);
            }
        }
    }

    async fn drain(&self, queue: &Queue<'_>, cancel: &CancellationToken) -> Result<()> {
        while let Some(letters) = cancel.run_until_cancelled(queue.peek()).await {
            let mut settled = Vec::new();
            for (offset, event) in letters? {
                if cancel.is_cancelled()
                    || self.send(&event, position_of(&event), cancel).await.is_err()
                {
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
}

fn position_of(letter: &Event) -> Position {
    let partition = letter.attribute("knativekafkapartition")?.parse().ok()?;
    Some((partition, letter.attribute("knativekafkaoffset")?.parse().ok()?))
}
