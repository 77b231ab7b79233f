//! What a kind implements, and all that it can do. It has `&mut` to its own state and a
//! [`Context`], which writes the routes, statuses and claims of that kind only. Other kinds it can
//! read, or wake.

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::sync::Arc;
use std::task;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use switchyard_model::{Access, Change, Revision, RoutingTable, Uid};
use switchyard_resources::{AuthStatus, Conditions, Kind, ObjectMeta};
use switchyard_storage::Result;
use tokio::time::Instant;

use super::identity::{Identities, Identity, drop_tokens};
use super::inventory::Inventory;
use super::kafka::connections::ConnectionLimit;
use super::quotas::{
    Account, Ceiling, Demand, Quotas, check_route_bytes, namespace_key, namespace_quota,
};
use super::row::Row;
use crate::key::{Identified, Key};
use crate::runtime::{
    Awaited, Claimant, Dependency, Lookup, ObjectState, Runtime, StorageClaim, Verdict,
};

/// The state of one kind for one term. The methods run on the loop, so they must do no I/O.
pub(crate) trait Reconcile: Sized {
    const ROW: Row;
    type Object: DeserializeOwned;
    /// The state of the kinds that it reads.
    type Reads;

    /// Takes on the routes and claims of earlier leaders. Every object is queued afterwards.
    fn inherit(&mut self, _cx: &mut Context<Self>) {}

    /// `object` is `None` if nothing is at `key` now.
    fn reconcile(
        &mut self,
        cx: &mut Context<Self>,
        key: &Key,
        state: ObjectState,
        object: Option<Self::Object>,
    );

    /// Called in place of [`Self::reconcile`] for an object that cannot be parsed.
    fn unreadable(&mut self, _cx: &mut Context<Self>, _key: &Key) {}

    fn timer(&mut self, cx: &mut Context<Self>, key: Key) {
        cx.enqueue(key);
    }

    /// Takes in the outcome of one of its jobs, and returns whether there was one.
    fn poll(&mut self, _cx: &mut Context<Self>, _task: &mut task::Context) -> Result<bool> {
        Ok(false)
    }

    /// The batch is about to be stored.
    fn finish_batch(&mut self, _cx: &mut Context<Self>) {}

    /// All that was staged is stored, and the statuses are about to be written.
    fn stored(&mut self) {}
}

/// A kind that has routes in the table.
pub(crate) trait Routed: Reconcile {
    type Route: Clone + PartialEq;
    const PUT: fn(Arc<Self::Route>) -> Change;
    const DELETE: fn(Uid) -> Change;

    fn route<'a>(table: &'a RoutingTable, uid: &str) -> Option<&'a Arc<Self::Route>>;

    fn uid(route: &Self::Route) -> &Uid;

    /// What changes for other objects when this route does.
    fn affects(_route: &Self::Route) -> Vec<Dependency> {
        Vec::new()
    }
}

/// The state that all kinds draw on. Each part is keyed by object.
pub(crate) struct SharedState {
    row: fn(Kind) -> &'static Row,
    quotas: Quotas,
    identities: Identities,
    connections: ConnectionLimit,
    inventory: Inventory,
}

impl SharedState {
    pub(crate) fn start(runtime: &mut Runtime, row: fn(Kind) -> &'static Row) -> Result<Self> {
        let routed = Kind::ALL.into_iter().flat_map(|kind| row(kind).routed(&runtime.table));
        let routed = routed.map(|it| it.uid).collect();
        let identities = Identities::start(runtime, &routed)?;
        let (quotas, connections, inventory) = Default::default();
        Ok(Self { row, quotas, identities, connections, inventory })
    }

    pub(crate) fn poll(&mut self, runtime: &mut Runtime, task: &mut task::Context) -> Result<bool> {
        self.identities.poll(runtime, task)
    }
}

/// One call from the loop to a kind.
pub(crate) enum Step<'a, 'task> {
    Inherit,
    Reconcile(&'a Key),
    Timer(Key),
    Poll(&'a mut task::Context<'task>),
    FinishBatch,
    Stored,
}

impl Step<'_, '_> {
    /// Returns whether it took in the outcome of a job.
    pub(crate) fn run<K: Reconcile>(self, kind: &mut K, cx: &mut Context<K>) -> Result<bool> {
        match self {
            Self::Inherit => kind.inherit(cx),
            Self::Reconcile(key) => reconcile(kind, cx, key),
            Self::Timer(key) => kind.timer(cx, key),
            Self::Poll(task) => return kind.poll(cx, task),
            Self::FinishBatch => kind.finish_batch(cx),
            Self::Stored => kind.stored(),
        }
        Ok(false)
    }
}

/// Also gives back the tokens and quotas of an object that has gone.
fn reconcile<K: Reconcile>(kind: &mut K, cx: &mut Context<K>, key: &Key) {
    cx.take_dependencies();
    let (state, json) = cx.state_of(key);
    let identified = json.as_deref().and_then(|it| serde_json::from_slice::<Identified>(it).ok());
    (cx.key, cx.uid) = (Some(key.clone()), identified.map(|it| it.metadata.uid));
    // A kind that has not been listed may well have the object.
    let is_gone = json.is_none() && !matches!(state, ObjectState::Foreign);
    match json.as_deref().map(serde_json::from_slice).transpose() {
        Ok(object) => {
            if is_gone || json.is_some() {
                cx.shared.identities.track(cx.runtime, key, cx.uid.as_ref());
            }
            kind.reconcile(cx, key, state, object);
            if is_gone {
                cx.shared.quotas.release(cx.runtime, key);
            }
        }
        Err(error) => {
            let namespace = key.namespace();
            tracing::warn!(namespace, %error, "cannot read {key}; its route stays as it is");
            kind.unreadable(cx, key);
        }
    }
    let dependencies = cx.take_dependencies();
    cx.runtime.queue.set_dependencies(key, dependencies);
}

/// It dereferences to [`Lookup`], for reading.
pub(crate) struct Context<'a, K: Reconcile> {
    pub(crate) reads: &'a K::Reads,
    runtime: &'a mut Runtime,
    shared: &'a mut SharedState,
    /// What is being reconciled, and the UID of the object there.
    key: Option<Key>,
    uid: Option<Uid>,
}

impl<K: Reconcile> Deref for Context<'_, K> {
    type Target = Lookup;

    fn deref(&self) -> &Lookup {
        self.runtime
    }
}

impl<'a, K: Reconcile> Context<'a, K> {
    pub(crate) fn new(
        runtime: &'a mut Runtime,
        shared: &'a mut SharedState,
        reads: &'a K::Reads,
    ) -> Self {
        Self { reads, runtime, shared, key: None, uid: None }
    }

    /// The number that the current batch will be stored under.
    pub(crate) fn next_revision(&self) -> Revision {
        self.runtime.next_revision()
    }

    /// Whether an object with no route may have had one.
    pub(crate) fn may_lack_routes(&self) -> bool {
        self.runtime.may_lack_routes()
    }

    /// Sets the status of the object being reconciled, and of no other, to write once the batch is
    /// stored. `None` leaves the stored one.
    pub(crate) fn report(&mut self, key: &Key, of: &ObjectMeta, status: Option<impl Serialize>) {
        debug_assert_eq!(self.key.as_ref(), Some(key));
        if let Some(key) = &self.key {
            self.runtime.report(key, &of.uid, status.map(|status| json!(status)));
        }
    }

    /// For the object being reconciled. `None` if it has gone.
    pub(crate) fn claimant(&self) -> Option<Claimant> {
        Some(self.runtime.claimant(self.uid.clone()?))
    }

    /// The objects of this kind for which earlier leaders left a route or a claim.
    pub(crate) fn inherited(&self) -> Vec<(Key, Claimant, Option<StorageClaim>)> {
        let routed = K::ROW.routed(&self.table).into_iter();
        let mut all: HashMap<_, _> = routed.map(|it| (it.uid, (it.key, None))).collect();
        let claims = self.runtime.store().inherited_claims().into_iter();
        let claims = claims.filter(|(_, claim)| Some(claim.holder) == K::ROW.holder);
        all.extend(claims.map(|(uid, claim)| (uid, (claim.key(), Some(claim)))));
        all.into_iter()
            .map(|(uid, (key, claim))| (key, self.runtime.claimant(uid), claim))
            .collect()
    }

    /// Has an object that is missing from the place being reconciled count as deleted, if it has no
    /// time limit. Returns whether it did.
    pub(crate) fn give_up(&mut self, uid: &Uid) -> bool {
        self.key.as_ref().is_some_and(|key| self.runtime.store().give_up(key, uid))
    }

    pub(crate) fn enqueue(&mut self, key: Key) {
        self.runtime.queue.push(key);
    }

    pub(crate) fn is_queued(&self, key: &Key) -> bool {
        self.runtime.queue.contains(key)
    }

    /// Queues all that depend on it.
    pub(crate) fn wake(&mut self, dependency: Dependency) {
        self.runtime.queue.wake(&dependency);
    }

    pub(crate) fn dependents_of(&self, dependency: Dependency) -> Vec<Key> {
        self.runtime.queue.dependents_of(&dependency)
    }

    /// Replaces the time at which [`Reconcile::timer`] is called for the object.
    pub(crate) fn set_timer(&mut self, key: &Key, at: Option<Instant>) {
        self.runtime.timers.set(key, at);
    }

    pub(crate) fn awaited(&self) -> Awaited {
        self.runtime.awaited()
    }

    pub(crate) fn inventory(&self) -> &Inventory {
        &self.shared.inventory
    }

    /// See [`Identities::identify`].
    pub(crate) fn identify(
        &mut self,
        key: &Key,
        metadata: &ObjectMeta,
        shown: (&Conditions, Option<&AuthStatus>),
        audiences: BTreeSet<String>,
    ) -> Identity {
        self.shared.identities.identify(self.runtime, key, metadata, shown, audiences)
    }

    /// See [`Quotas::take`].
    pub(crate) fn take_quota(
        &mut self,
        key: &Key,
        uid: &str,
        demands: Vec<Demand>,
        held: impl Fn(&RoutingTable, &Account) -> Vec<(Key, Uid, u64)>,
    ) -> Verdict {
        self.shared.quotas.take(self.runtime, key, uid, demands, held)
    }

    /// Refuses the object a Kafka connection that would be one too many for its namespace.
    pub(crate) fn check_room_for(&self, key: &Key, access: &Access) -> Verdict {
        self.shared.connections.check_room_for(self, key, access)
    }

    /// Counts the Kafka connection that the controller uses for the object, routed or not.
    pub(crate) fn set_connection(&mut self, key: &Key, access: Option<&Access>) {
        self.shared.connections.set(self.runtime, key, access);
    }
}

impl<K: Routed> Context<'_, K> {
    pub(crate) fn route(&self, uid: &str) -> Option<&Arc<K::Route>> {
        K::route(&self.table, uid)
    }

    /// Stages the route that the object at `key` asks for, if its namespace has room for it.
    pub(crate) fn try_put(&mut self, key: &Key, route: K::Route) -> Verdict {
        self.check_route_bytes(key, &route, Ceiling::Budget)?;
        self.put(route);
        self.shared.identities.store_minted(self.runtime, key);
        Ok(())
    }

    pub(crate) fn check_route_bytes(&self, key: &Key, route: &K::Route, to: Ceiling) -> Verdict {
        if self.route(K::uid(route)).is_some_and(|stored| **stored == *route) {
            return Ok(());
        }
        check_route_bytes(self.runtime, key.namespace(), &K::PUT(Arc::new(route.clone())), to)
    }

    /// Stages the route, and returns whether it differs from the one in the table. This is never
    /// refused, so whatever a tenant can make larger must go through [`Self::try_put`].
    pub(crate) fn put(&mut self, route: K::Route) -> bool {
        let differs = self.route(K::uid(&route)).is_none_or(|stored| **stored != route);
        if differs {
            K::affects(&route).into_iter().for_each(|dependency| self.wake(dependency));
            self.runtime.stage(K::PUT(Arc::new(route)));
        }
        differs
    }

    /// As [`Self::put`], for a change to a route that may not exist.
    pub(crate) fn update(&mut self, uid: &str, change: impl FnOnce(&mut K::Route)) -> bool {
        let Some(mut route) = self.route(uid).map(|it| K::Route::clone(it)) else { return false };
        change(&mut route);
        self.put(route)
    }

    /// Stages the removal of the route, if there is one, and of its tokens.
    pub(crate) fn delete(&mut self, uid: &Uid) {
        let Some(route) = self.route(uid) else { return };
        K::affects(route).into_iter().for_each(|dependency| self.wake(dependency));
        drop_tokens(self.runtime, uid);
        self.runtime.stage(K::DELETE(uid.clone()));
    }

    /// Counts an object against its namespace, as its row says. Kinds may share a limit.
    pub(crate) fn admit(&mut self, key: &Key, uid: &str) -> Verdict {
        let Some(counted) = K::ROW.counted else { return Ok(()) };
        let quota = match namespace_quota(self, key.namespace()) {
            // A slip in the Namespace stops nothing that runs.
            Err(_) if self.route(uid).is_some() => return Ok(()),
            quota => quota?,
        };
        let demand = Demand::new(namespace_key(self, key.namespace()), &quota, counted, 1);
        let rows = Kind::ALL.map(self.shared.row);
        self.take_quota(key, uid, vec![demand], |table, _| {
            let alike = rows.iter().filter(|it| it.counted == Some(counted));
            let routed = alike.flat_map(|it| it.routed(table));
            let present = routed.filter(|it| it.key.namespace() == key.namespace() && !it.missing);
            present.map(|it| (it.key, it.uid, 1)).collect()
        })
    }
}
