//! Checking the installation's own topics, which someone else may have made or changed.

use std::time::Duration;

use futures_util::future::try_join_all;
use switchyard_storage::{Result, StorageError};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::replication::{risks_against, usual_replicas};
use super::{Config, reconfigure};
use crate::client::errors::is_denial;
use crate::cluster::Cluster;

/// How long the outcome of a check stands.
const CHECK_LIFETIME: Duration = Duration::from_secs(30);

type Needs = &'static [(&'static str, &'static str)];

/// A compacted topic takes no record without a key.
const JOURNAL: Needs = &[("cleanup.policy", "delete")];
/// A ledger's oldest entry counts as much as its newest.
const LEDGER: Needs =
    &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
/// Each topic's suffix, and the settings without which it loses state.
const TOPICS: &[(&str, Needs)] = &[
    ("checkpoints", &[("cleanup.policy", "compact")]),
    ("claims", LEDGER),
    ("cluster", LEDGER),
    ("leader", &[]),
    ("moves", JOURNAL),
    ("resources", LEDGER),
    ("revisions", LEDGER),
    ("shares", JOURNAL),
];

/// When the topics were last checked, and the warnings of that check.
pub(crate) struct OwnTopics(Mutex<(Instant, Vec<String>)>);

impl OwnTopics {
    /// Mends the settings of those that exist, and fails if Kafka does not allow that.
    pub(crate) async fn check(cluster: &Cluster) -> Result<Self> {
        let warnings = check_all(cluster).await?;
        warnings
            .iter()
            .for_each(|warning| tracing::warn!("the installation is at risk: {warning}"));
        Ok(Self(Mutex::new((Instant::now(), warnings))))
    }

    /// What puts every Broker's cursors and routes at risk. It checks and mends again when due.
    pub(crate) async fn warnings(&self, cluster: &Cluster) -> Vec<String> {
        let mut last = self.0.lock().await;
        if last.0.elapsed() >= CHECK_LIFETIME {
            match check_all(cluster).await {
                Ok(warnings) => last.1 = warnings,
                Err(StorageError::Invalid(refusal)) => last.1 = vec![refusal],
                Err(error) => tracing::debug!(%error, "cannot check the installation's topics"),
            }
            last.0 = Instant::now();
        }
        last.1.clone()
    }
}

async fn check_all(cluster: &Cluster) -> Result<Vec<String>> {
    let usual = usual_replicas(cluster).await?;
    let checks = TOPICS.iter().map(|&(suffix, needs)| check_one(cluster, suffix, needs, usual));
    Ok(try_join_all(checks).await?.concat())
}

async fn check_one(
    cluster: &Cluster,
    suffix: &str,
    needs: Needs,
    usual_replicas: usize,
) -> Result<Vec<String>> {
    let topic = cluster.config.own_name(suffix);
    let replicas = match cluster.describe(&topic).await {
        Ok(found) => found.replicas,
        // An access rule may cover only the topics that this process's roles use.
        Err(error) if is_denial(&error) => return Ok(Vec::new()),
        Err(StorageError::NoSuchLog(_)) => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };
    let settings = cluster.settings(&topic).await?.effective;
    if settings.is_empty() {
        return Ok(vec![format!("topic {topic} cannot be checked: allow DescribeConfigs on it")]);
    }
    mend(cluster, &topic, needs, &settings).await?;
    // On one node nothing can be done about it, and each Broker's own topic says the same.
    if usual_replicas < 2 {
        return Ok(Vec::new());
    }
    let risks = risks_against(usual_replicas, replicas, &settings);
    Ok(risks.iter().map(|risk| format!("topic {topic} {risk}")).collect())
}

async fn mend(cluster: &Cluster, topic: &str, needs: Needs, settings: &Config) -> Result<()> {
    let (mut wanted, mut faults) = (Config::new(), Vec::new());
    for &(key, value) in needs {
        if let Some(found) = settings.get(key).filter(|found| *found != value) {
            wanted.insert(key.into(), value.into());
            faults.push(format!("{key}={found} where it needs {value}"));
        }
    }
    if wanted.is_empty() {
        return Ok(());
    }
    let faults = faults.join(", ");
    reconfigure(cluster, topic, &wanted).await.map_err(|error| {
        StorageError::Invalid(format!(
            "topic {topic} has {faults}, and would lose the installation's state; change that, or \
             allow AlterConfigs on it ({error})"
        ))
    })?;
    tracing::warn!("changed the settings of topic {topic}, which had {faults}");
    Ok(())
}
