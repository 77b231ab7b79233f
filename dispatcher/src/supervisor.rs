//! Joins the processes that share partitions, and hands each granted one to its Broker's worker.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use rustix::process::{Resource, getrlimit};
use switchyard_auth::address::AddressPolicy;
use switchyard_event::http::HeaderEncoding;
use switchyard_intake::Intake;
use switchyard_kafka::Connections;
use switchyard_model::{RoutingTable, Uid, may_be_same_log};
use switchyard_revisions::Routes;
use switchyard_storage::{Grant, Membership, Storage};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::budget::Budget;
use crate::clock::Clock;
use crate::delivery::{Clients, Turns};
use crate::shares::Shares;
use crate::worker::WorkerHandle;

pub struct Dispatcher {
    pub storage: Arc<dyn Storage>,
    pub routes: Routes,
    pub intake: Intake,
    pub connections: Connections,
    pub address_policy: Arc<AddressPolicy>,
    pub header_encoding: HeaderEncoding,
    /// Bytes that all lanes together may hold.
    pub memory_budget: usize,
    /// Whether other processes may serve the same Brokers, and so must share their limits.
    pub has_replicas: bool,
}

/// What the workers of one process share.
pub(crate) struct Services {
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) routes: Routes,
    pub(crate) intake: Intake,
    pub(crate) connections: Connections,
    pub(crate) header_encoding: HeaderEncoding,
    pub(crate) budget: Arc<Budget>,
    pub(crate) clients: Clients,
    pub(crate) shares: Shares,
    pub(crate) clock: Clock,
    pub(crate) large_replies: Turns,
    /// Turns at compiling filters, so that threads do not follow the number of Brokers.
    pub(crate) compiler: Arc<Semaphore>,
}

impl Dispatcher {
    /// Delivers until `shutdown`, then drains and saves every partition before it returns.
    pub async fn run(self, shutdown: CancellationToken) -> switchyard_storage::Result<()> {
        let Self { storage, routes, intake, connections, .. } = self;
        let Self { header_encoding, memory_budget, has_replicas, .. } = self;
        let mut membership = storage.join().await?;
        let mut tables = routes.subscribe();
        tables.mark_changed();
        let open_files = getrlimit(Resource::Nofile).current.and_then(|most| most.try_into().ok());
        let open_files = open_files.unwrap_or(usize::MAX);
        let services = Arc::new(Services {
            shares: if has_replicas { Shares::join(storage.clone()) } else { Shares::alone() },
            storage,
            routes,
            intake,
            connections,
            header_encoding,
            budget: Budget::new(memory_budget, open_files / 2),
            clients: Clients::within(open_files, self.address_policy),
            clock: Clock::start(),
            large_replies: Turns::default(),
            compiler: Arc::new(Semaphore::new(2)),
        });
        services.clients.trust(services.routes.current().trust());
        let sources = tokio::spawn(crate::source::run(services.clone(), shutdown.clone()));
        let sources = AbortOnDropHandle::new(sources);
        let mut supervisor =
            Supervisor { services, table: Arc::default(), workers: HashMap::new() };
        loop {
            tokio::select! {
                biased;
                () = shutdown.cancelled() => break,
                Ok(()) = tables.changed() => {
                    let table = tables.borrow_and_update().clone();
                    supervisor.follow(table, &mut *membership);
                }
                grant = membership.next_grant() => supervisor.hand_over(grant),
            }
        }
        membership.leave().await;
        supervisor.services.shares.leave().await;
        let _ = sources.await;
        Ok(())
    }
}

struct Supervisor {
    services: Arc<Services>,
    table: Arc<RoutingTable>,
    /// By log.
    workers: HashMap<String, WorkerHandle>,
}

impl Supervisor {
    fn follow(&mut self, table: Arc<RoutingTable>, membership: &mut dyn Membership) {
        self.services.clients.trust(table.trust());
        let known = std::mem::replace(&mut self.table, table.clone());
        let mut changed = BTreeSet::<&Uid>::new();
        let mut ended = BTreeSet::new();
        for difference in known.brokers().diff(table.brokers()) {
            let (old, new) = sides(difference);
            changed.extend(old.or(new).map(|broker| &broker.uid));
            // Offsets in a log that was made anew mean nothing, so its worker starts afresh.
            let carries_on = old.zip(new).is_some_and(|(old, new)| {
                old.log == new.log && may_be_same_log(&old.incarnation, &new.incarnation)
            });
            ended.extend(old.filter(|_| !carries_on).map(|broker| &broker.log));
        }
        if !changed.is_empty() {
            let logs = || table.brokers().values().map(|b| (b.log.clone(), b.partitions));
            self.workers.retain(|log, _| !ended.contains(log));
            if logs().any(|(log, _)| ended.contains(&log)) {
                membership.follow(logs().filter(|(log, _)| !ended.contains(log)).collect());
            }
            membership.follow(logs().collect());
        }
        for difference in known.triggers().diff(table.triggers()) {
            let (old, new) = sides(difference);
            changed.extend(old.into_iter().chain(new).map(|trigger| &trigger.broker));
        }
        let brokers = changed.into_iter().filter_map(|uid| table.brokers().get(uid));
        brokers.filter_map(|broker| self.workers.get(&broker.log)).for_each(WorkerHandle::refresh);
    }

    fn hand_over(&mut self, grant: Grant) {
        // A panic releases the worker's partitions, so they come back here for its successor.
        if self.workers.get(&grant.log).is_none_or(WorkerHandle::has_panicked) {
            let mut brokers = self.table.brokers().values();
            let Some(broker) = brokers.find(|broker| broker.log == grant.log) else { return };
            let worker = WorkerHandle::spawn(self.services.clone(), broker.clone());
            self.workers.insert(grant.log.clone(), worker);
        }
        self.workers[&grant.log].grant(grant);
    }
}

fn sides<'a, V>(difference: DiffItem<'a, 'a, Uid, V>) -> (Option<&'a V>, Option<&'a V>) {
    match difference {
        DiffItem::Add(_, new) => (None, Some(new)),
        DiffItem::Update { old, new } => (Some(old.1), Some(new.1)),
        DiffItem::Remove(_, old) => (Some(old), None),
    }
}
