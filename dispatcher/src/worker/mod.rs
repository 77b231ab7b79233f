//! The task that runs one Broker's engine: it brings the news and carries out the actions.

mod attempts;
mod cuts;
mod effort;
mod errands;
mod junk;
mod leases;
mod notes;
mod tenure;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use switchyard_delivery::clock::Millis;
use switchyard_delivery::metrics::Tally;
use switchyard_delivery::{Deliverer, Outcome, Sender, Services};
use switchyard_filter::Slot;
use switchyard_model::{BrokerRoute, Revision, Triggers, may_be_same_log};
use switchyard_runtime::step_aside_if;
use switchyard_storage::Grant;
use switchyard_telemetry::Throttle;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::attempts::Attempts;
use self::effort::Effort;
use self::errands::{Claim, Head, News};
use self::leases::Leases;
use self::tenure::Tenure;
use crate::engine::{Action, Aftermath, Engine, Ticket, Update};
use crate::metrics::{self, Backlogs};
use crate::shares::Shares;

/// How often a partition that changes is saved. A crash repeats what was settled since.
const CHECKPOINT_INTERVAL: Millis = 500;
/// How long a request may go on at a destination that its Trigger no longer has.
const OLD_ADDRESS_GRACE: Duration = Duration::from_secs(3);
/// How long new events wait for their Broker's changed filters to be compiled.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// What the workers of one process share.
#[derive(Clone)]
pub(crate) struct Shared {
    pub(crate) services: Arc<Services>,
    pub(crate) shares: Shares,
    /// Permits to compile filters, so that threads do not follow the number of Brokers.
    pub(crate) compiler: Arc<Semaphore>,
}

/// Dropping it stops the worker at once, as when its Broker is deleted.
pub(crate) struct WorkerHandle {
    /// Holds at most one grant per partition.
    grants: mpsc::UnboundedSender<Grant>,
    table_changed: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl WorkerHandle {
    pub(crate) fn spawn(shared: Shared, broker: Arc<BrokerRoute>) -> Self {
        let (grants, granted) = mpsc::unbounded_channel();
        let table_changed = Arc::new(Notify::new());
        let task = tokio::spawn(Worker::new(shared, broker).run(granted, table_changed.clone()));
        Self { grants, table_changed, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn grant(&self, grant: Grant) {
        drop(self.grants.send(grant));
    }

    /// Only a bug ends a worker that is still held.
    pub(crate) fn has_panicked(&self) -> bool {
        self.grants.is_closed()
    }

    pub(crate) fn refresh(&self) {
        self.table_changed.notify_one();
    }
}

struct Worker {
    services: Arc<Services>,
    shares: Shares,
    compiler: Arc<Semaphore>,
    log: Arc<str>,
    engine: Engine,
    effort: Effort,
    tenures: BTreeMap<u32, Tenure>,
    serial: u64,
    errands: FuturesUnordered<BoxFuture<'static, News>>,
    junk_stores: FuturesUnordered<BoxFuture<'static, junk::Stored>>,
    attempts: Attempts,
    leases: Leases,
    backlogs: Backlogs,
    /// Made on a Trigger's first attempt.
    deliverers: HashMap<Slot, Arc<Deliverer>>,
    /// The Triggers as the engine knows them.
    triggers: Triggers,
    /// The latest revision whose Triggers the engine is known to have.
    revision: watch::Sender<Revision>,
    /// Set once new events have begun to wait for a later one.
    hold_ends: Option<Instant>,
    table_is_stale: bool,
    /// Claims that need a table read after they were made.
    claims: Vec<Claim>,
    /// While an update is being compiled, the claims that wait for it.
    compiling: Option<Vec<Claim>>,
    next_save: Option<Millis>,
    junk_warnings: Throttle,
    filter_warnings: Throttle,
}

impl Worker {
    fn new(Shared { services, shares, compiler }: Shared, broker: Arc<BrokerRoute>) -> Self {
        // A series that starts at zero shows its first rise.
        metrics::count_cuts(&broker, 0);
        Self {
            log: broker.log.as_str().into(),
            backlogs: Backlogs::new(services.routes.clone(), broker.uid.clone()),
            engine: Engine::new(broker, &services.budget),
            services,
            shares,
            compiler,
            effort: Effort::default(),
            tenures: BTreeMap::new(),
            serial: 0,
            errands: FuturesUnordered::new(),
            junk_stores: FuturesUnordered::new(),
            attempts: Attempts::default(),
            leases: Leases::default(),
            deliverers: HashMap::new(),
            triggers: Triggers::default(),
            revision: watch::Sender::default(),
            hold_ends: None,
            table_is_stale: false,
            claims: Vec::new(),
            compiling: None,
            next_save: None,
            junk_warnings: Throttle::new(),
            filter_warnings: Throttle::new(),
        }
    }

    async fn run(mut self, mut grants: mpsc::UnboundedReceiver<Grant>, table_changed: Arc<Notify>) {
        let clock = self.services.clock;
        let mut actions = Vec::new();
        let mut alarm = std::pin::pin!(tokio::time::sleep_until(clock.instant(0)));
        let mut alarm_at = None;
        let mut refresh = std::pin::pin!(table_changed.notified());
        loop {
            tokio::select! {
                () = self.attempts.advance() => {}
                Some(news) = self.errands.next() => self.on_news(news),
                Some(stored) = self.junk_stores.next() => self.on_junk_stored(stored),
                Some(grant) = grants.recv() => self.claim(grant),
                () = &mut refresh => {
                    refresh.set(table_changed.notified());
                    self.table_is_stale = true;
                }
                () = &mut alarm, if alarm_at.is_some() => alarm_at = None,
            }
            while let Some((ticket, outcome)) = self.attempts.take_ended() {
                self.on_outcome(ticket, outcome);
            }
            let now = clock.now();
            self.compile_if_stale();
            self.advance_drains(now);
            self.leases.sync_if_due(&mut self.engine, &self.shares, now);
            self.engine.poll(now, &mut actions);
            actions.drain(..).for_each(|action| self.perform(action));
            self.save_if_due(now);
            if let Some(deadline) = self.deadline(now)
                && alarm_at.is_none_or(|set| deadline < set)
            {
                alarm_at = Some(deadline);
                alarm.as_mut().reset(clock.instant(deadline));
            }
            // Reads that are always ready would otherwise keep this thread from other tasks.
            tokio::task::consume_budget().await;
        }
    }

    fn deadline(&self, now: Millis) -> Option<Millis> {
        let draining = self.tenures.values().any(|tenure| tenure.drain_deadline.is_some());
        let drain_check = draining.then_some(now + CHECKPOINT_INTERVAL);
        [self.engine.deadline(), self.next_save, self.leases.next_sync, drain_check]
            .into_iter()
            .flatten()
            .min()
    }

    fn claim(&mut self, grant: Grant) {
        self.errands.push(errands::claim(self.services.clone(), grant).boxed());
    }

    fn on_outcome(&mut self, ticket: Ticket, outcome: Outcome) {
        let now = self.services.clock.now();
        self.engine.on_outcome(&ticket, &outcome, now);
    }

    /// Ends the chosen attempts. They are made again, and do not count as retries.
    fn postpone(&mut self, chosen: impl Fn(&Ticket) -> bool) {
        for ticket in self.attempts.abandon(chosen) {
            self.on_outcome(ticket, Outcome::Postponed);
        }
    }

    fn on_news(&mut self, news: News) {
        let now = self.services.clock.now();
        match news {
            News::Claimed(claim) => {
                self.claims.extend(claim.map(|claim| *claim));
                self.table_is_stale = true;
            }
            News::Compiled { update, triggers } => self.on_compiled(update, triggers),
            News::Head(head) => self.await_table(head),
            News::HeadAfterTable(head) => self.on_head(head),
            News::Read { tenure, batch: Ok(batch) }
                if self.engine.is_past_unknown_cut(tenure.partition, &batch) =>
            {
                self.errands.push(errands::await_cut(tenure).boxed());
            }
            News::Read { tenure, batch } => {
                if self.tenure(tenure).is_some() {
                    let records = batch.as_ref().map_or(0, |batch| batch.records.len());
                    self.effort
                        .at_once(records, || self.engine.on_read(tenure.partition, batch, now));
                    self.store_junk(tenure);
                }
            }
            News::Saved { tenure, result } => self.on_saved(tenure, result),
            News::Revoked(tenure) => self.on_revoked(tenure, now),
            News::Overstayed { slots, before } => {
                self.postpone(|ticket| ticket.started <= before && slots.contains(&ticket.slot));
            }
        }
    }

    /// An event sent after an edit was Ready must not meet the old filter.
    fn await_table(&mut self, head: Head) {
        let table = self.services.routes.current();
        if table.revision == *self.revision.borrow()
            || table.triggers_of(&self.engine.broker().uid).ptr_eq(&self.triggers)
        {
            return self.on_head(head);
        }
        self.table_is_stale = true;
        let until = *self.hold_ends.get_or_insert_with(|| Instant::now() + LONGEST_HOLD);
        let holding = errands::hold(head, self.revision.subscribe(), table.revision, until);
        self.errands.push(holding.boxed());
    }

    fn compile_if_stale(&mut self) {
        if self.compiling.is_some() || !std::mem::take(&mut self.table_is_stale) {
            return;
        }
        let table = self.services.routes.current();
        let ours = self.engine.broker();
        // If the Broker or its log has gone, the supervisor is about to end this worker.
        let broker = table
            .brokers()
            .get(&ours.uid)
            .filter(|b| may_be_same_log(&b.incarnation, &ours.incarnation));
        let Some(broker) = broker.cloned() else { return };
        let (known, triggers) = (self.triggers.clone(), table.triggers_of(&broker.uid));
        let current = triggers.clone();
        let compiling = self.compiler.clone().acquire_owned().then(async move |turn| {
            let compile = move || {
                let _turn = turn;
                Update::between(&known, &current, broker, table.revision)
            };
            News::Compiled { update: errands::aside(compile).await, triggers }
        });
        self.errands.push(compiling.boxed());
        self.compiling = Some(std::mem::take(&mut self.claims));
    }

    fn on_compiled(&mut self, update: Update, triggers: Triggers) {
        let claims = self.compiling.take().unwrap_or_default();
        self.triggers = triggers;
        self.hold_ends = None;
        self.revision.send_replace(update.revision);
        let heads: Vec<_> = self.tenures.keys().map(|&p| self.engine.head(p)).collect();
        let now = self.services.clock.now();
        let Aftermath { deleted, moved } =
            step_aside_if(update.is_large(), || self.engine.update(update, now));
        if !moved.is_empty() {
            let news = News::Overstayed { slots: moved, before: now };
            self.errands.push(tokio::time::sleep(OLD_ADDRESS_GRACE).map(|()| news).boxed());
        }
        if !deleted.is_empty() {
            self.attempts.abandon(|ticket| deleted.contains(&ticket.slot));
            self.leases.forget(|slot| deleted.contains(slot));
            self.deliverers.retain(|slot, _| !deleted.contains(slot));
        }
        for ((&partition, tenure), head) in self.tenures.iter().zip(heads) {
            if self.engine.head(partition) != head {
                tenure.interrupt.cancel();
            }
        }
        claims.into_iter().for_each(|claim| self.begin_tenure(claim));
    }

    fn save_if_due(&mut self, now: Millis) {
        if self.next_save.is_some_and(|due| due <= now) {
            self.next_save = None;
            for partition in self.tenures.keys().copied().collect::<Vec<_>>() {
                self.save(partition);
            }
        }
        if self.next_save.is_none() && self.engine.has_unsaved_changes() {
            self.next_save = Some(now + CHECKPOINT_INTERVAL);
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Attempt(ticket, attempt) => {
                if let Some(deliverer) = self.deliverer(ticket.slot) {
                    self.attempts.start(deliverer, ticket, attempt);
                }
            }
            Action::Lease { slot } => self.leases.ask(slot, self.services.clock.now()),
            Action::Read { partition, offset } => {
                let Some(tenure) = self.tenures.get(&partition) else { return };
                let (services, log) = (self.services.clone(), self.log.clone());
                let reading = errands::read_back(services, tenure.id, log, offset);
                self.start_read(reading);
            }
            Action::Missed { slot, partition, records } => {
                let Some(deliverer) = self.deliverer(slot) else { return };
                deliverer.count(Tally::Missed, records);
                let (namespace, trigger) =
                    (&deliverer.sender().namespace, &deliverer.sender().name);
                tracing::error!(
                    namespace,
                    trigger,
                    partition,
                    records,
                    "retention removed records before the Trigger had settled them"
                );
            }
            Action::Skipped { slot, events } => {
                if let Some(deliverer) = self.deliverer(slot) {
                    deliverer.count(Tally::Skipped, events);
                }
            }
            Action::FilterFailed { slot, events, error } => {
                let Some(route) = self.engine.route(slot) else { return };
                metrics::count_filter_errors(self.engine.broker(), route, events);
                if self.filter_warnings.allows() {
                    let (namespace, trigger) = (&route.namespace, &route.name);
                    tracing::warn!(
                        namespace,
                        trigger,
                        error = error.0,
                        "a filter could not be evaluated"
                    );
                }
            }
            Action::Discarded { partition, offset, cause } => {
                metrics::count_discarded(self.engine.broker());
                if self.junk_warnings.allows() {
                    let log = &*self.log;
                    tracing::warn!(
                        log,
                        partition,
                        offset,
                        cause,
                        "a record is no event, and goes to the dead-letter store"
                    );
                }
            }
        }
    }

    fn deliverer(&mut self, slot: Slot) -> Option<Arc<Deliverer>> {
        let (broker, route) = (self.engine.broker(), self.engine.route(slot)?);
        let known = self.deliverers.get(&slot);
        if let Some(current) = known.filter(|it| it.sender().is_version(broker, route)) {
            return Some(current.clone());
        }
        let sender =
            Sender::for_trigger(broker.clone(), route.clone(), known.map(|it| it.sender()));
        let deliverer = Arc::new(Deliverer::new(self.services.clone(), sender));
        self.deliverers.insert(slot, deliverer.clone());
        Some(deliverer)
    }
}
