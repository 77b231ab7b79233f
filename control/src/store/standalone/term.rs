//! Leading: campaigning, taking over the ledger, and running the writer and the reconcilers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::json;
use switchyard_model::{Missing, Uid, unix_now};
use switchyard_revisions::Routes;
use switchyard_storage::ledger::LedgerWriter;
use switchyard_storage::{Result, Storage, StorageError};
use switchyard_telemetry::Throttle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::entry::{CLAIMS, Entry, LEADER, Leader};
use super::loss::keep_lost;
use super::write::{Verb, Write};
use super::writer::{Attempt, MAX_QUEUED_WRITES, Operation, Request, Writer};
use super::{JOURNAL, Store};
use crate::config::ControlConfig;
use crate::key::{Key, prefix, text};
use crate::reconciler;
use crate::runtime::{ChangeFeed, ConfigMaps, Resources, StatusUpdate, StorageClaim};
use crate::shared::observability::TELEMETRY_CONFIGS;
use crate::shared::trust::is_bundle;
use crate::store::binding::{STANDALONE, bind};
use crate::store::retries::Retries;

/// How long a new leader waits for its own copy of the resources to catch up.
const CATCH_UP_WAIT: Duration = Duration::from_secs(60);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

/// The way to the writer while this node leads.
#[derive(Clone)]
pub(super) struct Term {
    pub(super) id: String,
    pub(super) feed: Arc<ChangeFeed>,
    requests: mpsc::Sender<Request>,
}

impl Term {
    pub(super) fn is_over(&self) -> bool {
        self.requests.is_closed()
    }

    pub(super) async fn over(&self) {
        self.requests.closed().await;
    }

    pub(super) async fn submit(&self, operation: Operation) -> Attempt {
        let (answer, answered) = oneshot::channel();
        if self.requests.send(Request { operation, answer }).await.is_err() {
            return Attempt::NoLeader("the leader stepped down".into());
        }
        answered.await.unwrap_or_else(|_| Attempt::in_doubt("the leader stepped down"))
    }
}

pub(crate) struct Candidate {
    pub(crate) store: Arc<Store>,
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) routes: Routes,
    pub(crate) config: Arc<ControlConfig>,
}

impl Candidate {
    /// Leads whenever it can, for ever. Any failure resigns, which lets a healthier node in.
    pub(crate) async fn run(self) {
        let (mut retries, throttle) = (Retries::new(), Throttle::new());
        loop {
            if let Err(error) = self.campaign().await {
                if throttle.allows() {
                    tracing::warn!(%error, "cannot lead; campaigning again");
                }
                *self.store.failure.lock() = Some(error).filter(|it| *it != StorageError::Fenced);
            }
            retries.pause().await;
        }
    }

    async fn campaign(&self) -> Result<()> {
        let leadership = self.storage.campaign().await?;
        let led = leadership.lost.run_until_cancelled(self.lead()).await;
        led.unwrap_or(Err(StorageError::Fenced))
    }

    async fn lead(&self) -> Result<()> {
        bind(&*self.storage, &self.routes.current(), STANDALONE, None).await?;
        let (term, mut writer) = self.take_over().await?;
        let claims = claims_in(&writer.ledger)?;
        self.store.term.send_replace(Some(term.clone()));
        self.store.failure.lock().take();
        tracing::info!("this node leads");
        let resources = Arc::new(Led { store: self.store.clone(), term: term.clone(), claims });
        let reconcilers = reconciler::run(
            resources,
            self.storage.clone(),
            self.routes.clone(),
            self.config.clone(),
        );
        tokio::select! {
            result = writer.run() => result,
            result = reconcilers => result,
            loss = self.lost() => Err(loss),
            () = self.displaced(&term) => Err(StorageError::Fenced),
            () = self.expire_pruned(&term) => Ok(()),
        }
    }

    async fn expire_pruned(&self, term: &Term) {
        loop {
            sleep(EXPIRY_INTERVAL).await;
            let due: Vec<_> = {
                let (state, now) = (self.store.read(), unix_now());
                let due = state.pruned.iter().filter(|(_, pruned)| pruned.until <= now);
                due.map(|(key, _)| Operation::Expire(key.clone())).collect()
            };
            join_all(due.into_iter().map(|expiry| term.submit(expiry))).await;
        }
    }

    async fn take_over(&self) -> Result<(Term, Writer)> {
        let known = self.store.read().commit;
        let mut ledger = LedgerWriter::take_over(self.storage.journal(JOURNAL).await?).await?;
        self.store.restore(&mut ledger, known).await?;
        timeout(CATCH_UP_WAIT, self.store.reach(ledger.number())).await.map_err(|_| {
            StorageError::Unavailable("this node's copy of the resources is behind".into())
        })?;
        for (key, bytes) in ledger.entries() {
            self.store.state.write().share(key, bytes);
        }
        let (sender, requests) = mpsc::channel(MAX_QUEUED_WRITES);
        let term =
            Term { id: uuid::Uuid::new_v4().to_string(), feed: Arc::default(), requests: sender };
        let mut writer = Writer {
            store: self.store.clone(),
            ledger,
            requests,
            left_over: Default::default(),
            feed: term.feed.clone(),
            keep_pruned: self.config.keep_missing.as_secs(),
        };
        let leader = Leader { url: self.config.advertise_url.clone(), term: term.id.clone() };
        let mut changes = keep_lost(&self.store.read(), &self.routes.current());
        changes.push((LEADER.into(), Some(Entry::new(&leader, false).bytes())));
        writer.commit(changes).await?;
        Ok((term, writer))
    }

    /// Only a new term restores the ledger.
    async fn lost(&self) -> StorageError {
        let mut loss = self.store.loss.subscribe();
        let lost = loss.wait_for(Option::is_some).await.ok();
        lost.and_then(|lost| lost.clone()).unwrap_or(StorageError::Fenced)
    }

    /// A former leader that was frozen can take the ledger back, and draw every write to itself.
    async fn displaced(&self, term: &Term) {
        let mut commits = self.store.commits();
        while self.store.leader().is_some_and(|leader| leader.term == term.id) {
            let _ = commits.changed().await;
        }
    }
}

fn claims_in(ledger: &LedgerWriter) -> Result<Vec<(Uid, StorageClaim)>> {
    let mut claims = Vec::new();
    for (key, bytes) in ledger.entries() {
        let Some(uid) = key.strip_prefix(CLAIMS) else { continue };
        let malformed = || StorageError::Damaged(format!("resource entry {key} is malformed"));
        claims
            .push((uid.into(), Entry::decode(key, bytes.clone())?.parse().ok_or_else(malformed)?));
    }
    Ok(claims)
}

/// The store as the reconcilers of one term see it.
struct Led {
    store: Arc<Store>,
    term: Term,
    claims: Vec<(Uid, StorageClaim)>,
}

impl Led {
    async fn store(&self, operation: Operation) -> Result<()> {
        match self.term.submit(operation).await {
            Attempt::NoLeader(_) => Err(StorageError::Fenced),
            Attempt::Answered { result: Ok(_), .. } => Ok(()),
            Attempt::Answered { result: Err(error), .. } => match error.code {
                // The object was deleted or made anew, which the reconcilers will hear of.
                404 | 409 => Ok(()),
                503 => Err(StorageError::Unavailable(error.message)),
                _ => {
                    tracing::warn!(%error, "a status was refused");
                    Ok(())
                }
            },
        }
    }
}

#[async_trait]
impl Resources for Led {
    fn get(&self, key: &Key) -> Option<Bytes> {
        self.store.get(key).map(|entry| entry.json())
    }

    fn missing(&self, key: &Key, uid: &Uid) -> Option<Missing> {
        let state = self.store.read();
        if let Some(object) = state.get(key) {
            return (text(&object.value(), "/metadata/uid") == &**uid).then(Missing::default);
        }
        let pruned = state.pruned.get(key).filter(|pruned| pruned.uid == *uid)?;
        Some(Missing { until: Some(pruned.until) })
    }

    fn keys(&self, prefix: &str) -> Vec<Key> {
        self.store.read().list(prefix).map(|(key, _)| key.clone()).collect()
    }

    fn telemetry_configs(&self, namespace: &str) -> Option<ConfigMaps> {
        let data = |name: &str| {
            let config_map = self.store.get(&Key::new("", "configmaps", namespace, name))?;
            Some((name.to_owned(), config_map.value()["data"].clone()))
        };
        Some(TELEMETRY_CONFIGS.into_iter().filter_map(data).collect())
    }

    fn trust_bundles(&self, namespace: &str) -> Option<ConfigMaps> {
        let read = |key: Key| Some((key.name().into(), self.store.get(&key)?.parse()?));
        let config_maps = self.keys(&prefix("", "configmaps", Some(namespace)));
        Some(config_maps.into_iter().filter_map(read).filter(|(_, it)| is_bundle(it)).collect())
    }

    fn changes(&self) -> &ChangeFeed {
        &self.term.feed
    }

    async fn write_statuses(&self, updates: Vec<StatusUpdate>) -> Result<()> {
        let writes = updates.into_iter().map(|StatusUpdate { key, uid, status }| {
            let mut body = json!({"metadata": {"uid": uid}});
            body["status"] = status;
            self.store(Operation::Report(Write::new(key, Verb::ReplaceStatus, body)))
        });
        join_all(writes).await.into_iter().collect()
    }

    fn inherited_claims(&self) -> Vec<(Uid, StorageClaim)> {
        self.claims.clone()
    }

    async fn set_claim(&self, holder: &str, claim: Option<&StorageClaim>) -> Result<()> {
        let entry = claim.map(|claim| Entry::new(claim, false));
        self.store(Operation::Set(format!("{CLAIMS}{holder}"), entry)).await
    }
}
