//! The installation's own cluster. librdkafka cannot give a client new certificates, so new
//! credentials get a whole new set of clients, and the old set closes once nothing uses it.

use std::sync::Arc;
use std::time::Duration;

use switchyard_model::Credentials;
use switchyard_storage::{Grant, Result, Storage};
use switchyard_telemetry::Throttle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{KafkaConfig, KafkaStorage};

/// The wait before offering Kafka the same credentials again.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How long replaced clients may stay in use: a drain, and leaving the group.
const RETIREMENT_DEADLINE: Duration =
    Grant::RELEASE_DEADLINE.saturating_add(Duration::from_secs(5));
const RETIREMENT_TICK: Duration = Duration::from_millis(50);

pub(super) struct Home {
    current: watch::Sender<Arc<KafkaStorage>>,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Home {
    pub(super) async fn connect(config: KafkaConfig) -> Result<Arc<Self>> {
        let current = watch::Sender::new(Arc::new(KafkaStorage::connect(config).await?));
        Ok(Arc::new(Self { current, closing: CancellationToken::new(), tasks: TaskTracker::new() }))
    }

    /// Not to be kept: holding it delays the closing of replaced clients.
    pub(super) fn current(&self) -> Arc<KafkaStorage> {
        self.current.borrow().clone()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<KafkaStorage>> {
        self.current.subscribe()
    }

    /// Runs a wait that has no deadline, starting it over whenever the clients are replaced.
    pub(super) async fn until_done<F: Future>(
        &self,
        wait: impl Fn(Arc<KafkaStorage>) -> F,
    ) -> F::Output {
        let mut homes = self.subscribe();
        loop {
            let storage = homes.borrow_and_update().clone();
            tokio::select! {
                outcome = wait(storage) => return outcome,
                Ok(()) = homes.changed() => {}
            }
        }
    }

    pub(super) fn follow(self: &Arc<Self>, credentials: watch::Receiver<Credentials>) {
        let following = self.clone().rotate_to_each(credentials);
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(following));
    }

    /// Joins the replicas with the present clients, and with each set that replaces them.
    pub(super) fn join_replicas(&self, journal: &'static str) {
        let mut homes = self.subscribe();
        homes.mark_changed();
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(async move {
            while homes.changed().await.is_ok() {
                homes.borrow_and_update().join_replicas(journal);
            }
        }));
    }

    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.current().close().await;
    }

    async fn rotate_to_each(self: Arc<Self>, mut wanted: watch::Receiver<Credentials>) {
        let throttle = Throttle::new();
        loop {
            let credentials = wanted.borrow_and_update().clone();
            let more = match self.rotate(credentials).await {
                Ok(()) => wanted.changed().await,
                Err(error) => {
                    if throttle.allows() {
                        tracing::warn!(%error, "the new Kafka credentials fail; the old ones stay");
                    }
                    timeout(RETRY_PAUSE, wanted.changed()).await.unwrap_or(Ok(()))
                }
            };
            if more.is_err() {
                return;
            }
        }
    }

    async fn rotate(&self, credentials: Credentials) -> Result<()> {
        let config = self.current().cluster.config.clone();
        if config.credentials != credentials {
            let fresh = KafkaStorage::connect(KafkaConfig { credentials, ..config }).await?;
            let replaced = self.current.send_replace(Arc::new(fresh));
            self.tasks.spawn(retire(replaced, self.closing.clone()));
        }
        Ok(())
    }
}

/// Closing also ends a leadership that was won with these clients.
async fn retire(storage: Arc<KafkaStorage>, closing: CancellationToken) {
    let deadline = Instant::now() + RETIREMENT_DEADLINE;
    while Arc::strong_count(&storage) > 1 && Instant::now() < deadline && !closing.is_cancelled() {
        sleep(RETIREMENT_TICK).await;
    }
    storage.close().await;
    tracing::info!("the new Kafka credentials are in use");
}
