//! Removing what a deleted KafkaSink or KafkaSource made: a topic, or a dead-letter store.

use std::time::Duration;

use switchyard_runtime::Backoff;
use switchyard_storage::{Result, StorageError};
use tokio::time::{Instant, sleep};

use super::logs::DRAIN;
use super::probe::{Holdings, Prober, identity};
use crate::runtime::{MadeTopic, StorageClaim};

/// The cluster may be gone for good, or the credentials revoked, and a finalizer is waiting.
const TOPIC_PATIENCE: Duration = Duration::from_secs(300);

impl Prober {
    /// Call it once the route's removal is stored. With `spare_topic`, the topic stays.
    pub(crate) async fn sweep(&self, holdings: &Holdings, spare_topic: bool) -> Result<()> {
        let _turn = holdings.turn.lock().await;
        let Some(claim) = holdings.claim.lock().clone() else { return Ok(()) };
        let claim = StorageClaim { deleted: true, ..claim };
        holdings.claimant.set(Some(&claim)).await?;
        if let Some(topic) = claim.topic.as_ref().filter(|_| !spare_topic) {
            self.doomed.lock().insert(topic.id.clone());
            if let Err(error) = self.delete_patiently(topic).await {
                tracing::warn!(
                    namespace = %claim.namespace, sink = %claim.name, topic = %topic.name, %error,
                    "cannot delete the topic of a deleted KafkaSink; it stays"
                );
            }
            self.doomed.lock().remove(&topic.id);
        }
        holdings.claimant.swept(&claim);
        for log in &claim.logs {
            sleep(DRAIN).await;
            let mut backoff = Backoff::default();
            while let Err(error) = self.storage.delete_log(log).await {
                tracing::debug!(%log, %error, "cannot yet remove a deleted source's dead letters");
                backoff.wait().await;
            }
        }
        holdings.claimant.set(None).await
    }

    async fn delete_patiently(&self, topic: &MadeTopic) -> Result<()> {
        let (deadline, mut backoff) = (Instant::now() + TOPIC_PATIENCE, Backoff::default());
        loop {
            match self.delete_if_ours(topic).await {
                Ok(()) | Err(StorageError::NoSuchLog(_)) => return Ok(()),
                Err(error) if Instant::now() >= deadline => return Err(error),
                Err(_) => backoff.wait().await,
            }
        }
    }

    async fn delete_if_ours(&self, MadeTopic { access, name, id }: &MadeTopic) -> Result<()> {
        let connection = self.connections.get(access).await?;
        if identity(access, name, connection.topic_id(name).await?) == *id {
            connection.delete_topic(name).await?;
        }
        Ok(())
    }
}
