//! Going on with a new client.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rdkafka::producer::Producer as _;
use switchyard_storage::{Result, StorageError};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use super::{Client, POLL_PERIOD, Producer, new_client};
use crate::client::config::{
    MAX_ABANDONED_TOPICS, PRODUCER_QUEUE_BYTES, REPLACEMENT_PAUSE, REQUEST_TIMEOUT,
};
use crate::client::diagnostics::warn;
use crate::client::errors::{closed, failure};
use crate::client::threads::detached;

/// How long appends may be held back, for the answers to those before them.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

impl Producer {
    /// An idempotent producer that loses track of its sequence numbers never recovers. Blocks.
    pub(super) fn replace_broken_client(&self, broken: &Arc<Client>) {
        let Ok(fresh) = new_client(&self.settings) else { return std::thread::sleep(POLL_PERIOD) };
        if let Some(current) = self.client.write().as_mut().filter(|it| Arc::ptr_eq(it, broken)) {
            *current = fresh;
        }
    }

    pub(super) fn shed_abandoned_topics(
        self: Arc<Self>,
        runtime: &Handle,
        last_try: &mut Option<Instant>,
    ) {
        let is_too_soon = last_try.is_some_and(|it| it.elapsed() < REPLACEMENT_PAUSE);
        if is_too_soon || self.abandoned.load(Relaxed) < MAX_ABANDONED_TOPICS {
            return;
        }
        *last_try = Some(Instant::now());
        runtime.spawn(async move {
            if let Err(error) = self.replace_working_client().await {
                return warn(format_args!("the producer is not replaced yet: {error}"));
            }
            self.abandoned.store(0, Relaxed);
            tracing::debug!("replaced a Kafka producer, to be rid of topics that are out of use");
        });
    }

    /// Only at a moment when the old one holds no record, so that none is overtaken.
    async fn replace_working_client(&self) -> Result<()> {
        let settings = self.settings.clone();
        let connect = move || {
            let client = new_client(&settings)?;
            // It has shown that it can connect, and knows every leader.
            let listed = client.client().fetch_metadata(None, REQUEST_TIMEOUT);
            listed.map(|_| client).map_err(|error| failure("listing", "*", &error))
        };
        let fresh = detached(connect).await?;
        let swap = async {
            let _all =
                self.room.acquire_many(PRODUCER_QUEUE_BYTES as u32).await.map_err(|_| closed())?;
            while !self.swap_if_idle(&fresh) {
                sleep(Duration::from_millis(1)).await;
            }
            if let Some(reporter) = self.reporter.get() {
                reporter.unpark();
            }
            Ok(())
        };
        let busy = format!("records were still unanswered after {LONGEST_PAUSE:?}");
        timeout(LONGEST_PAUSE, swap).await.map_err(|_| StorageError::Unavailable(busy))?
    }

    fn swap_if_idle(&self, fresh: &Arc<Client>) -> bool {
        // Only the reporter may hold it besides: anyone else might be about to send.
        let is_idle =
            |it: &&mut Arc<Client>| Arc::strong_count(it) <= 2 && it.in_flight_count() == 0;
        let mut client = self.client.write();
        let Some(current) = client.as_mut().filter(is_idle) else { return false };
        *current = fresh.clone();
        true
    }
}
