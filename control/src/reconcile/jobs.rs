//! Calls to storage on a Broker's behalf. Each runs as a task, so that none holds up another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use switchyard_routing::Uid;
use switchyard_storage::{Grant, LogInfo, LogSpec, Offset, Result, Storage};
use switchyard_telemetry::Throttle;
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};
use tokio::time::sleep;

use super::resources::{Claim, Resources};
use super::start::Ticket;
use crate::backoff::Backoff;
use crate::key::Key;

/// Calls that a user is waiting for.
const MAX_URGENT_JOBS: usize = 64;
/// Retries, checks and deletions have their own permits, so that they cannot crowd those out.
const MAX_BACKGROUND_JOBS: usize = 16;
/// How many consumer groups one visit asks about at a time.
const MAX_GROUP_QUERIES: usize = 4;
/// A dispatcher that is still draining may make the dead-letter log, or a checkpoint, again.
const SECOND_SWEEP_DELAY: Duration = Grant::RELEASE_DEADLINE.saturating_add(Duration::from_secs(5));

pub(super) enum Done {
    Visit(Box<Visited>),
    /// A deleted Broker's logs are gone, and its external topic is free.
    FirstSweep(Uid, Claim),
    SecondSweep,
}

/// One trip to a Broker's log.
pub(super) struct Visit {
    pub(super) broker: Key,
    pub(super) uid: Uid,
    pub(super) urgent: bool,
    /// To store before anything is made.
    pub(super) claim: Option<Claim>,
    pub(super) ensure: Option<LogSpec>,
    /// The log that the Broker's route names, if it has one.
    pub(super) routed_log: Option<String>,
    /// The Triggers that are waiting for the log's end offsets.
    pub(super) tickets: HashMap<Key, Ticket>,
    /// The deleted Triggers that are waiting for them.
    pub(super) ending: Vec<Uid>,
    pub(super) read_checkpoints: bool,
    /// Keeps other visits, and the log's deletion, away until this one has been dealt with.
    pub(super) _turn: OwnedMutexGuard<()>,
}

pub(super) struct Visited {
    pub(super) visit: Visit,
    pub(super) ensured: Option<Result<LogInfo>>,
    pub(super) places: Option<Result<Places>>,
    pub(super) checkpoints: Option<BTreeMap<u32, Bytes>>,
}

pub(super) struct Places {
    pub(super) bounds: Vec<Range<Offset>>,
    /// The offsets of each time that a ticket asked for.
    pub(super) times: HashMap<Timestamp, Vec<Offset>>,
    /// And those of each consumer group.
    pub(super) groups: HashMap<String, BTreeMap<u32, Offset>>,
}

pub(super) struct Jobs {
    storage: Arc<dyn Storage>,
    resources: Arc<dyn Resources>,
    urgent: Semaphore,
    background: Semaphore,
    throttle: Throttle,
}

impl Jobs {
    pub(super) fn new(storage: Arc<dyn Storage>, resources: Arc<dyn Resources>) -> Self {
        Self {
            storage,
            resources,
            urgent: Semaphore::new(MAX_URGENT_JOBS),
            background: Semaphore::new(MAX_BACKGROUND_JOBS),
            throttle: Throttle::new(),
        }
    }

    pub(super) async fn visit(self: Arc<Self>, visit: Visit) -> Result<Done> {
        if let Some(claim) = &visit.claim {
            self.resources.set_claim(&visit.uid, Some(claim)).await?;
        }
        let _permit = if visit.urgent { &self.urgent } else { &self.background }.acquire().await;
        let (mut log, mut ensured) = (visit.routed_log.as_deref(), None);
        if let Some(spec) = &visit.ensure {
            let result = self.storage.ensure_log(spec).await;
            log = log.or(result.is_ok().then_some(&spec.name));
            ensured = Some(result);
        }
        let (mut places, mut checkpoints) = (None, None);
        if let Some(log) = log {
            places = Some(self.places(log, &visit).await);
            if visit.read_checkpoints {
                checkpoints = self.storage.checkpoints(log).await.ok();
            }
        }
        Ok(Done::Visit(Box::new(Visited { visit, ensured, places, checkpoints })))
    }

    async fn places(&self, log: &str, visit: &Visit) -> Result<Places> {
        // Before the bounds, or a group that is still consuming could seem to be past the end.
        let names: BTreeSet<_> = visit.tickets.values().filter_map(Ticket::group).collect();
        let groups = stream::iter(names).map(|name: String| async move {
            self.storage.committed_offsets(log, &name).await.map(|offsets| (name, offsets))
        });
        let groups = groups.buffer_unordered(MAX_GROUP_QUERIES).try_collect().await?;
        let bounds = self.storage.bounds(log).await?;
        let mut times = HashMap::new();
        for time in visit.tickets.values().filter_map(Ticket::time).collect::<BTreeSet<_>>() {
            let millis = u64::try_from(time.as_millisecond()).unwrap_or(0);
            times.insert(time, self.storage.offsets_at(log, millis).await?);
        }
        Ok(Places { bounds, times, groups })
    }

    pub(super) async fn first_sweep(
        self: Arc<Self>,
        uid: Uid,
        mut claim: Claim,
        turn: Arc<Mutex<()>>,
    ) -> Result<Done> {
        let _turn = turn.lock().await;
        self.sweep(&claim).await;
        if let Some(topic) = &claim.external {
            // From here on, the topic and its checkpoints may be another Broker's.
            claim.logs.retain(|log| log != topic);
            self.resources
                .set_claim(&uid, Some(&Claim { external: None, ..claim.clone() }))
                .await?;
        }
        Ok(Done::FirstSweep(uid, claim))
    }

    pub(super) async fn second_sweep(self: Arc<Self>, uid: Uid, claim: Claim) -> Result<Done> {
        sleep(SECOND_SWEEP_DELAY).await;
        self.sweep(&Claim { external: None, ..claim }).await;
        self.resources.set_claim(&uid, None).await?;
        Ok(Done::SecondSweep)
    }

    async fn sweep(&self, claim: &Claim) {
        let mut backoff = Backoff::default();
        while let Err(error) = self.try_sweep(claim).await {
            if self.throttle.allows() {
                let (namespace, broker) = (&claim.namespace, &claim.name);
                tracing::warn!(%namespace, %broker, %error, "cannot yet remove a deleted Broker's logs");
            }
            sleep(backoff.fail()).await;
        }
    }

    async fn try_sweep(&self, claim: &Claim) -> Result<()> {
        let _permit = self.background.acquire().await;
        if let Some(topic) = &claim.external {
            self.storage.forget_log(topic).await?;
        }
        for log in &claim.logs {
            self.storage.delete_log(log).await?;
        }
        Ok(())
    }
}
