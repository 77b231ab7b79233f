//! The cluster as the reconcilers of one term see it.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use kube::Client;
use parking_lot::Mutex;
use switchyard_model::{Missing, Uid};
use switchyard_resources::Reference;
use switchyard_storage::Result;
use tokio_util::sync::CancellationToken;

use super::accounts::ServiceAccounts;
use super::cache::{Cache, Owner};
use super::claims::Claims;
use super::object::{Live, Object, serialized};
use super::references::References;
use super::schedule::Schedule;
use super::telemetry_configs::{Listed, in_force};
use crate::config::ControlConfig;
use crate::key::Key;
use crate::runtime::{
    Accounts, ChangeFeed, ConfigMaps, Found, ObjectState, Resources, StatusUpdate, StorageClaim,
};

pub(super) struct Cluster {
    pub(super) client: Client,
    pub(super) config: Arc<ControlConfig>,
    pub(super) cache: Mutex<Cache>,
    pub(super) schedule: Schedule,
    /// `None` until they have been listed.
    pub(super) trust_bundles: Mutex<Option<ConfigMaps>>,
    pub(super) telemetry_configs: Mutex<Listed>,
    pub(super) claims: Claims,
    feed: ChangeFeed,
    term: CancellationToken,
    this: Weak<Self>,
}

impl Cluster {
    /// Its watches end when `term` is cancelled.
    pub(super) fn new(
        client: Client,
        config: Arc<ControlConfig>,
        mut cache: Cache,
        claims: Claims,
        term: CancellationToken,
    ) -> Arc<Self> {
        cache.claims.extend(claims.inherited.iter().map(|(uid, _)| (uid.clone(), false)));
        cache.references.system_namespace.clone_from(&config.system_namespace);
        Arc::new_cyclic(|this| Self {
            client,
            config,
            cache: Mutex::new(cache),
            schedule: Schedule::default(),
            trust_bundles: Mutex::default(),
            telemetry_configs: Mutex::default(),
            claims,
            feed: ChangeFeed::default(),
            term,
            this: this.clone(),
        })
    }

    pub(super) fn set_live(&self, key: &Key, uid: &str, live: Option<Live>) {
        let mut cache = self.cache.lock();
        let entry = cache.entries.get_mut(key).filter(|entry| &*entry.object.id == uid);
        if let Some(entry) = entry.filter(|entry| entry.live != live) {
            entry.live = live;
            entry.reported = Some(entry.status());
            self.schedule.add(key, entry.writes.not_before);
        }
    }

    pub(super) fn take_in(&self, object: Object) {
        let key = object.key.clone();
        self.change(|cache| cache.update(object));
        // Even a change that the reconcilers cannot see may have undone a write.
        self.schedule.add(&key, None);
    }

    /// Applies a change that returns the reconciled objects it affects.
    pub(super) fn change(&self, change: impl FnOnce(&mut Cache) -> Vec<Key>) {
        let mut cache = self.cache.lock();
        let affected = change(&mut cache);
        self.start_watches(&mut cache.references);
        for key in &affected {
            self.schedule.add(key, None);
        }
        self.feed.announce(affected);
    }

    pub(super) fn change_named(&self, change: impl FnOnce(&mut References) -> Vec<Key>) {
        let mut cache = self.cache.lock();
        let mut affected = change(&mut cache.references);
        let configured = affected.iter().flat_map(|key| cache.references.configured_by(key));
        for holder in configured.collect::<Vec<_>>() {
            affected.extend(cache.refresh(&holder, false));
        }
        self.start_watches(&mut cache.references);
        let triggers: Vec<_> = affected.iter().flat_map(|key| cache.triggers_of(key)).collect();
        affected.extend(triggers);
        self.feed.announce(affected);
    }

    fn start_watches(&self, references: &mut References) {
        let Some(this) = self.this.upgrade() else { return };
        for (scope, unwanted) in references.to_start.drain(..) {
            self.spawn(unwanted.run_until_cancelled_owned(this.clone().watch_named(scope)));
        }
    }

    /// Runs a task until the term ends.
    pub(super) fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) {
        tokio::spawn(self.term.clone().run_until_cancelled_owned(task));
    }
}

#[async_trait]
impl Resources for Cluster {
    fn get(&self, key: &Key) -> Option<Bytes> {
        self.cache.lock().json(key)
    }

    fn referred(&self, reference: &Reference, key: &Key) -> Found {
        let mut cache = self.cache.lock();
        match key.kind() {
            Some(_) => cache.unlisted.why(key).map_or_else(|| Ok(cache.json(key)), Err),
            None => cache.references.get(reference, key),
        }
    }

    fn state_of(&self, key: &Key) -> (ObjectState, Option<Bytes>) {
        let mut cache = self.cache.lock();
        (cache.state_of(key), cache.json(key))
    }

    fn missing(&self, key: &Key, uid: &Uid) -> Option<Missing> {
        self.cache.lock().may_return(key, uid).then(Missing::default)
    }

    fn give_up(&self, key: &Key, uid: &Uid) -> bool {
        self.cache.lock().vacancies.remove(key, uid)
    }

    fn own_uid(&self, key: &Key) -> Option<Uid> {
        Some(self.cache.lock().entries.get(key)?.object.uid.clone())
    }

    fn is_foreign(&self, key: &Key) -> bool {
        let cache = self.cache.lock();
        cache.entries.get(key).is_none_or(|entry| cache.owner(&entry.object) == Owner::Other)
    }

    fn keys(&self, prefix: &str) -> Vec<Key> {
        let cache = self.cache.lock();
        let from = cache.entries.range(Key::parse(prefix)..).map(|(key, _)| key);
        from.take_while(|key| key.as_str().starts_with(prefix)).cloned().collect()
    }

    fn trust_bundles(&self, _: &str) -> Option<ConfigMaps> {
        self.trust_bundles.lock().clone()
    }

    fn telemetry_configs(&self, _: &str) -> Option<ConfigMaps> {
        in_force(&self.telemetry_configs.lock())
    }

    fn accounts(&self) -> Option<Box<dyn Accounts>> {
        Some(Box::new(ServiceAccounts::new(self.client.clone())))
    }

    fn changes(&self) -> &ChangeFeed {
        &self.feed
    }

    /// Only queues them, so that a slow API server holds up no route.
    async fn write_statuses(&self, updates: Vec<StatusUpdate>) -> Result<()> {
        for StatusUpdate { key, uid, status } in updates {
            let status = serialized(&status);
            let mut cache = self.cache.lock();
            let ours = |it: &Object| it.id == uid && cache.owner(it) != Owner::Other;
            if cache.entries.get(&key).is_some_and(|entry| ours(&entry.object))
                && let Some(entry) = cache.entries.get_mut(&key)
            {
                entry.reported = Some(status);
                self.schedule.add(&key, entry.writes.not_before);
            }
        }
        Ok(())
    }

    fn inherited_claims(&self) -> Vec<(Uid, StorageClaim)> {
        self.claims.inherited.clone()
    }

    async fn set_claim(&self, holder: &str, claim: Option<&StorageClaim>) -> Result<()> {
        self.claims.set(holder, claim).await?;
        let claims = &mut self.cache.lock().claims;
        if claim.is_some() {
            claims.entry(holder.into()).or_default();
        } else {
            claims.remove(holder);
        }
        Ok(())
    }

    fn swept(&self, holder: &Uid, claim: &StorageClaim) {
        self.cache.lock().claims.insert(holder.clone(), true);
        self.schedule.add(&claim.key(), None);
    }
}
