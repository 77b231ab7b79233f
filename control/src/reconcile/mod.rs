//! The reconcilers, which turn resources into logs, routes and statuses.
//!
//! One loop takes a batch from the work queue, works it out in memory, commits one revision, and
//! only then writes the statuses. Calls to storage and to Kafka run beside the loop, as jobs.

mod addresses;
mod admission;
mod audience;
mod broker;
mod consent;
mod credentials;
mod deletion;
mod destination;
mod event_policy;
mod host_name;
mod identity;
mod inventory;
mod jobs;
mod kafka_ends;
mod kafka_rivals;
mod kafka_sink;
mod kafka_source;
mod leftovers;
mod log_plan;
mod logins;
mod minter;
mod missing;
mod moves;
mod note_keys;
mod observability;
mod placement;
mod prerequisites;
mod probe;
mod queue;
mod quota_accounts;
mod quotas;
mod rebuild;
mod resources;
mod retire;
mod rules;
mod selection;
mod service;
mod signing;
mod standing;
mod start;
mod status;
mod takeover;
mod topic_rights;
mod trigger;
mod trust;
mod upgrade;
mod upkeep;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use switchyard_auth::tls::Authority;
use switchyard_model::{Change, RoutingTable, Uid};
use switchyard_resources::{GROUP, ObjectMeta};
use switchyard_revisions::{RevisionWriter, Routes};
use switchyard_runtime::off_thread;
use switchyard_storage::{Result, Storage, StorageError};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};

use self::broker::BrokerState;
use self::destination::Lookup;
pub(crate) use self::destination::core_reference;
use self::event_policy::PolicyView;
pub(crate) use self::event_policy::may_send;
use self::identity::Identities;
pub(crate) use self::inventory::how_long;
use self::jobs::{Done, Jobs};
use self::kafka_ends::{Ends, brokers_topic_key};
pub(crate) use self::log_plan::{KNATIVE_NAMESPACE, may_configure};
pub(crate) use self::minter::Applicant;
pub(crate) use self::observability::{TELEMETRY_CONFIGS, TelemetryConfigs};
use self::prerequisites::status_key;
use self::queue::WorkQueue;
pub(crate) use self::resources::{ChangeFeed, Claim, Found, Resources, Standing, StatusUpdate};
use self::retire::Retired;
pub(crate) use self::selection::{rule_of, source_of};
use self::start::{Start, Ticket};
pub use self::takeover::PINNED_GROUP;
pub(crate) use self::takeover::is_knatives_class;
pub(crate) use self::trust::{Bundles, TRUST_BUNDLE};
use crate::ControlConfig;
use crate::key::{Key, prefix};

/// How many objects are reconciled for one revision.
const MAX_BATCH: usize = 256;

struct Reconciler {
    config: Arc<ControlConfig>,
    authority: Authority,
    resources: Arc<dyn Resources>,
    routes: Routes,
    revisions: RevisionWriter,
    /// The stored table with `staged` applied.
    table: RoutingTable,
    queue: WorkQueue,
    brokers: HashMap<Key, BrokerState>,
    /// The Triggers that have routes, or had them.
    triggers: HashMap<Key, Uid>,
    /// End offsets that have come for Triggers now in the queue; with no ticket, for any edit.
    starts: HashMap<Key, (Option<Ticket>, Arc<Start>)>,
    /// Which Broker has each external topic.
    topic_holders: HashMap<String, Uid>,
    ends: Ends,
    kept: missing::Kept,
    quota_accounts: quota_accounts::Accounts,
    policies: HashMap<Key, PolicyView>,
    identities: Identities,
    moves: moves::Inbox,
    rebuild: rebuild::Rebuild,

    jobs: Arc<Jobs>,
    running: JoinSet<Result<Done>>,
    urgent_visits: usize,
    /// When to visit a Broker's log, or to reconcile a Trigger.
    timers: BTreeSet<(Instant, Key)>,
    /// The timers of Triggers whose start is yet to come, or that are missing.
    alarms: HashMap<Key, Instant>,

    // What the current batch has led to.
    staged: Vec<Change>,
    statuses: Vec<StatusUpdate>,
    retired: Vec<Retired>,
    to_visit: HashSet<Key>,
}

/// Reconciles until a revision or a status cannot be stored.
pub(crate) async fn run(
    resources: Arc<dyn Resources>,
    storage: Arc<dyn Storage>,
    routes: Routes,
    config: Arc<ControlConfig>,
) -> Result<()> {
    let known = routes.current().revision;
    let revisions = RevisionWriter::take_over(&*storage).await?;
    let mut reconciler = Reconciler {
        moves: moves::Inbox::open(storage.clone(), routes.clone()),
        ends: Ends::new(config.connections.clone(), storage.clone(), resources.clone()),
        authority: config.tls.authority.clone(),
        config,
        jobs: Arc::new(Jobs::new(storage.clone(), resources.clone())),
        resources,
        routes,
        table: RoutingTable::default(),
        revisions,
        queue: WorkQueue::default(),
        brokers: HashMap::new(),
        triggers: HashMap::new(),
        starts: HashMap::new(),
        topic_holders: HashMap::new(),
        kept: Default::default(),
        quota_accounts: Default::default(),
        policies: HashMap::new(),
        identities: Identities::default(),
        rebuild: Default::default(),
        running: JoinSet::new(),
        urgent_visits: 0,
        timers: BTreeSet::new(),
        alarms: HashMap::new(),
        staged: Vec::new(),
        statuses: Vec::new(),
        retired: Vec::new(),
        to_visit: HashSet::new(),
    };
    reconciler.load_table(&*storage, known).await?;
    reconciler.start_upgrade(storage);
    reconciler.start_minting()?;
    reconciler.queue_everything();
    reconciler.reconcile_trust();
    reconciler.reconcile_observability();
    loop {
        reconciler.gather()?;
        if !reconciler.queue.is_empty() {
            // Checking a filter may take a while.
            reconciler = off_thread(move || {
                reconciler.reconcile_batch();
                reconciler
            })
            .await;
        }
        for broker in std::mem::take(&mut reconciler.to_visit) {
            reconciler.visit_log(broker);
        }
        reconciler.stage_moves();
        reconciler.publish().await?;
        reconciler.wait().await?;
    }
}

impl Reconciler {
    /// Shares the table that this process follows, so that only one is in memory. It must have
    /// caught up, with nothing staged.
    fn adopt_stored_table(&mut self) -> Result<()> {
        let stored = self.routes.current();
        if stored.revision + 1 != self.revisions.next_revision() {
            return Err(StorageError::Fenced);
        }
        self.table = RoutingTable::clone(&stored);
        Ok(())
    }

    fn queue_everything(&mut self) {
        self.inherit_brokers();
        self.inherit_ends();
        for (uid, route) in &self.table.triggers().clone() {
            if route.deleted {
                self.ask_for_end(route);
            } else {
                self.triggers.insert(Key::trigger(&route.namespace, &route.name), uid.clone());
            }
        }
        let stored = ["eventpolicies", "brokers", "triggers"]
            .map(|it| self.resources.keys(&prefix(GROUP, it, None)));
        for key in stored.into_iter().flatten().chain(self.triggers.keys().cloned()) {
            self.queue.push(key);
        }
    }

    /// Takes in changed objects, finished jobs and timers that have run out.
    fn gather(&mut self) -> Result<()> {
        let changed = self.resources.changes().take();
        if changed.iter().any(|key| self.may_be_bundle(key)) {
            self.reconcile_trust();
            self.reconcile_observability();
        }
        for key in changed {
            // A Broker wakes its many dependents itself, if the change matters to them.
            if key.is_broker() {
                self.queue.push_dependents_of(&status_key(&key));
            }
            if !key.is_broker() || self.resources.is_foreign(&key) {
                self.queue.push_dependents_of(&key);
            }
            if key.is_reconciled() {
                self.queue.push(key);
            }
        }
        while let Some(done) = self.running.try_join_next() {
            self.finish(done)?;
        }
        if let Ok(requests) = self.moves.requests.try_recv() {
            self.moves.hold(requests);
        }
        while let Some(news) = self.ends.running.try_join_next() {
            self.hear(news)?;
        }
        while let Some(minted) = self.identities.running.try_join_next() {
            self.take_minted(minted)?;
        }
        while self.timers.first().is_some_and(|(at, _)| *at <= Instant::now())
            && let Some((_, key)) = self.timers.pop_first()
        {
            if key.is_trigger() {
                self.queue.push(key);
            } else {
                self.to_visit.insert(key);
            }
        }
        Ok(())
    }

    fn reconcile_batch(&mut self) {
        for _ in 0..MAX_BATCH {
            let Some(key) = self.queue.pop() else { break };
            let mut dependencies = Vec::new();
            if let Err(error) = self.reconcile(&key, &mut dependencies) {
                let namespace = key.namespace();
                tracing::warn!(namespace, %error, "cannot read {key}; its route stays as it is");
            }
            self.check_login(&key, &mut dependencies);
            self.queue.set_dependencies(&key, dependencies);
        }
    }

    /// The order is the promise: by the time an object reads as Ready, its route is in force.
    async fn publish(&mut self) -> Result<()> {
        if self.is_rebuilding() {
            return Ok(());
        }
        if self.revisions.is_restoring() || !self.staged.is_empty() {
            let staged = std::mem::take(&mut self.staged);
            match self.revisions.is_restoring() {
                true => self.revisions.restore(&self.table).await?,
                false => self.revisions.commit(staged).await.map(drop)?,
            }
            self.routes.catch_up().await?;
            self.adopt_stored_table()?;
        }
        self.moves.acknowledge();
        self.sweep_retired();
        self.ends.sweep_retired();
        for update in &self.statuses {
            self.queue.push_dependents_of(&status_key(&update.key));
        }
        self.resources.write_statuses(std::mem::take(&mut self.statuses)).await
    }

    fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.urgent_visits == 0 && self.ends.awaited == 0
    }

    async fn wait(&mut self) -> Result<()> {
        if !self.queue.is_empty() {
            tokio::task::yield_now().await;
            return Ok(());
        }
        if self.is_idle() {
            self.resources.changes().all_taken_are_done();
        }
        let timer = self.timers.first().map(|(at, _)| *at);
        let timer = timer.into_iter().chain(self.moves.held_until()).min();
        let is_stored = !self.revisions.is_restoring();
        tokio::select! {
            // Only a new term rebuilds the routes.
            loss = self.routes.lost(), if is_stored => Err(loss),
            () = self.resources.changes().announced() => Ok(()),
            () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => Ok(()),
            () = self.authority.changed() => {
                self.queue_all_routed();
                Ok(())
            }
            Some(requests) = self.moves.requests.recv() => {
                self.moves.hold(requests);
                Ok(())
            }
            () = self.revisions.needs_resealing(), if is_stored => self.revisions.reseal().await,
            Some(done) = self.running.join_next() => self.finish(done),
            Some(news) = self.ends.running.join_next() => self.hear(news),
            Some(minted) = self.identities.running.join_next() => self.take_minted(minted),
        }
    }

    fn finish(&mut self, done: std::result::Result<Result<Done>, JoinError>) -> Result<()> {
        match done.map_err(|error| StorageError::Unavailable(error.to_string()))?? {
            Done::Visit(visited) => self.finish_visit(*visited),
            Done::FirstSweep(uid, claim) => {
                self.resources.swept(&uid, &claim);
                claim.external.iter().for_each(|topic| self.release_topic(topic, &uid));
                self.running.spawn(self.jobs.clone().second_sweep(uid, *claim));
            }
            Done::SecondSweep => {}
            Done::Upgrade => self.finish_upgrade(),
        }
        Ok(())
    }

    fn stage(&mut self, change: Change) {
        if let Change::DeleteTrigger(sender) | Change::DeleteSource(sender) = &change {
            self.drop_tokens(sender);
        }
        let broker = match &change {
            Change::PutBroker(route) => Some(route),
            Change::DeleteBroker(uid) => self.table.brokers().get(uid),
            _ => None,
        };
        if let Some(broker) = broker.filter(|broker| broker.external) {
            self.queue.push_dependents_of(&brokers_topic_key(broker.topic()));
        }
        self.table.apply(change.clone());
        self.staged.push(change);
    }

    fn read<T: DeserializeOwned>(&self, key: &Key) -> serde_json::Result<Option<T>> {
        self.resources.get(key).map(|json| serde_json::from_slice(&json)).transpose()
    }

    fn lookup<'a>(&'a self, dependencies: &'a mut Vec<Key>) -> Lookup<'a> {
        Lookup {
            config: &self.config,
            resources: &*self.resources,
            table: &self.table,
            dependencies,
        }
    }

    /// Sets the status to write once the batch is stored. `None` leaves the stored one.
    fn report(&mut self, key: &Key, metadata: &ObjectMeta, status: Option<impl Serialize>) {
        // An object may come up twice in a batch, and only its last status counts.
        self.statuses.retain(|update| update.key != *key);
        self.statuses.extend(status.map(|status| StatusUpdate {
            key: key.clone(),
            uid: metadata.uid.as_str().into(),
            status: serde_json::json!(status),
        }));
    }
}
