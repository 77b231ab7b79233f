//! Raising the minimum reader version, once no replica of an earlier release runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task;
use std::time::Duration;

use switchyard_model::{Change, FIRST_READER_VERSION, Feature, READER_VERSION, RoutingTable};
use switchyard_resources::Condition;
use switchyard_storage::{Result, Storage};
use tokio::time::{Instant, sleep};

use crate::runtime::{Jobs, Runtime};

const LOOK_PERIOD: Duration = Duration::from_secs(2);

/// The wait for older replicas, if there may be any.
pub(crate) struct Upgrade(Jobs<()>);

impl Upgrade {
    pub(crate) fn start(runtime: &mut Runtime, storage: Arc<dyn Storage>) -> Self {
        let (table, mut wait) = (&runtime.table, Jobs::default());
        if table.minimum_reader() >= READER_VERSION {
            return Self(wait);
        }
        if table.is_empty() || runtime.config.kafka_bootstrap.is_none() {
            runtime.stage(Change::SetMinimumReader(READER_VERSION));
            return Self(wait);
        }
        // An ingress of the first release is in no group, so only time can show it gone.
        let may_hide = table.minimum_reader() == FIRST_READER_VERSION;
        let grace = if may_hide { runtime.config.upgrade_grace } else { Duration::ZERO };
        let features = held_back(table);
        wait.spawn(async move {
            outlast_older_replicas(&*storage, grace, &features).await;
            Ok(())
        });
        Self(wait)
    }

    /// Returns whether the upgrade has just ended. Every route must then be worked out again.
    pub(crate) fn poll(&mut self, runtime: &mut Runtime, task: &mut task::Context) -> Result<bool> {
        let Some(()) = self.0.poll(task)? else { return Ok(false) };
        tracing::info!("the upgrade is complete; now in force: {}", held_back(&runtime.table));
        runtime.stage(Change::SetMinimumReader(READER_VERSION));
        Ok(true)
    }
}

/// For every Broker, while features wait.
pub(crate) fn upgrade_condition(table: &RoutingTable) -> Option<Condition> {
    (table.minimum_reader() < READER_VERSION).then(|| {
        let message = format!(
            "held back until every replica runs the new release and --upgrade-grace has \
             passed: {}",
            held_back(table)
        );
        Condition::failed("Upgraded", "FeaturesHeldBack", message).warning()
    })
}

fn held_back(table: &RoutingTable) -> String {
    Feature::held_back(table.minimum_reader()).collect::<Vec<_>>().join(", ")
}

/// Returns once no older replica has been seen for `grace`. Logs each change in what it waits for.
async fn outlast_older_replicas(storage: &dyn Storage, grace: Duration, features: &str) {
    let (mut clear_since, mut logged) = (None, String::new());
    loop {
        let cause = match older_replicas(storage).await {
            Some(cause) => {
                clear_since = None;
                cause
            }
            None if clear_since.get_or_insert_with(Instant::now).elapsed() >= grace => return,
            None => format!("an older ingress may run for {grace:?} more (--upgrade-grace)"),
        };
        if cause != logged {
            tracing::warn!("holding back {features}: {cause}");
            logged = cause;
        }
        sleep(LOOK_PERIOD).await;
    }
}

/// In words, unless there is surely none.
async fn older_replicas(storage: &dyn Storage) -> Option<String> {
    let replicas = match storage.replicas().await {
        Ok(replicas) => replicas,
        Err(error) => return Some(format!("the replicas are not known: {error}")),
    };
    let older = replicas.iter().filter(|replica| replica.version < READER_VERSION);
    let hosts = Vec::from_iter(older.map(|replica| &*replica.host).collect::<BTreeSet<_>>());
    (!hosts.is_empty()).then(|| format!("an earlier release runs on {}", hosts.join(", ")))
}
