//! Bringing the API server's objects in line with the cache, at a bounded rate. Only an object's
//! latest status is written, however many it had meanwhile.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use switchyard_model::Uid;
use switchyard_resources::{Kind, READY, names};
use switchyard_runtime::Backoff;
use switchyard_telemetry::Throttle;
use tokio::time::{Instant, sleep_until};

use super::cache::{Cache, Entry, Owner};
use super::calls::{self, Failure, JSON_PATCH, MERGE_PATCH};
use super::cluster::Cluster;
use super::object::{Object, serialized, value_of};
use super::paths::path_of;
use super::{metadata, object_name};
use crate::key::Key;

const MAX_IN_FLIGHT: usize = 8;
/// Between any two objects: at most 200 are written in a second.
const SPACING: Duration = Duration::from_millis(5);
/// Between two writes of one object.
const OBJECT_SPACING: Duration = Duration::from_millis(250);

struct Job {
    key: Key,
    kind: Kind,
    uid: Uid,
    metadata: Option<Value>,
    status: Option<Bytes>,
    /// The same status is being written again, because someone else has changed it.
    contested: bool,
    /// The Broker that the cache lacks. Its watch may only be behind, and its class another's.
    missing_broker: Option<Key>,
}

static FAILURES: Throttle = Throttle::new();

impl Cluster {
    pub(super) async fn write_forever(&self) {
        let finalizer = format!("switchyard.dev/{}", object_name(&self.config.installation));
        let mut running = FuturesUnordered::new();
        let mut next_turn = Instant::now();
        loop {
            let due = async {
                if next_turn > Instant::now() {
                    sleep_until(next_turn).await;
                }
                self.schedule.next().await
            };
            tokio::select! {
                Some(()) = running.next() => {}
                key = due, if running.len() < MAX_IN_FLIGHT => {
                    if let Some(job) = self.begin(&key, &finalizer) {
                        running.push(self.run(job));
                        next_turn = Instant::now() + SPACING;
                    }
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    fn begin(&self, key: &Key, finalizer: &str) -> Option<Job> {
        let mut cache = self.cache.lock();
        let job = job_for(&cache, cache.entries.get(key)?, finalizer)?;
        let writes = &mut cache.entries.get_mut(key)?.writes;
        if writes.not_before.is_some_and(|at| at > Instant::now()) {
            self.schedule.add(key, writes.not_before);
            return None;
        }
        (!std::mem::replace(&mut writes.in_flight, true)).then_some(job)
    }

    async fn run(&self, job: Job) {
        let outcome = self.write(&job).await;
        // These two mean that the object has changed or gone, which the watch will tell.
        if let Err(error) = &outcome
            && !matches!(error.code, Some(404 | 409))
            && FAILURES.allows()
        {
            tracing::warn!(namespace = job.key.namespace(), %error, "cannot update {}", job.key);
        }
        let mut cache = self.cache.lock();
        let entry = cache.entries.get_mut(&job.key).filter(|entry| entry.object.uid == job.uid);
        let Some(Entry { writes, .. }) = entry else { return };
        let wait = if outcome.is_err() || job.contested {
            writes.backoff.fail()
        } else {
            writes.backoff = Backoff::default();
            Duration::ZERO
        };
        writes.in_flight = false;
        writes.not_before = Some(Instant::now() + wait.max(OBJECT_SPACING));
        self.schedule.add(&job.key, writes.not_before);
    }

    /// Metadata goes first, so that a Broker that reads as Ready has its finalizer.
    async fn write(&self, job: &Job) -> Result<(), Failure> {
        let path = path_of(job.kind, &job.key);
        let mut outcome = Ok(());
        if let Some(patch) = &job.metadata {
            match calls::patch(&self.client, &path, MERGE_PATCH, patch).await {
                Ok(parts) => self.take_answer(Object::new(job.kind, parts)),
                // An admission policy that refuses this need not keep the status from its reader.
                Err(failure) if failure.is_refusal() => outcome = Err(failure),
                Err(failure) => return Err(failure),
            }
        }
        if let Some(status) = &job.status {
            self.confirm_missing(job.missing_broker.as_ref()).await?;
            self.write_status(job, &path, status).await?;
        }
        outcome
    }

    async fn confirm_missing(&self, broker: Option<&Key>) -> Result<(), Failure> {
        let broker = broker.filter(|key| {
            names::check_label(key.namespace()).and(names::check_subdomain(key.name())).is_ok()
        });
        if let Some(path) = broker.map(|key| path_of(Kind::Broker, key))
            && calls::get(&self.client, &path).await?.is_some()
        {
            return Err(Failure { code: Some(409), message: "its Broker has appeared".into() });
        }
        Ok(())
    }

    async fn write_status(&self, job: &Job, path: &str, status: &Bytes) -> Result<(), Failure> {
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": job.uid},
            {"op": "add", "path": "/status", "value": value_of(status)},
        ]);
        let parts =
            calls::patch(&self.client, &format!("{path}/status"), JSON_PATCH, &patch).await?;
        let object = Object::new(job.kind, parts);
        if let Some(entry) = self.cache.lock().entries.get_mut(&job.key) {
            entry.writes.last = Some((status.clone(), object.status.clone()));
        }
        self.take_answer(object);
        Ok(())
    }

    /// An answer must not bring back an object whose deletion the watch has told of meanwhile.
    /// Nor may it be the first to tell of one, since only the watch asks why, or of an edit, which
    /// would overtake earlier changes to other objects.
    fn take_answer(&self, object: Object) {
        self.change(|cache| match cache.entries.get(&object.key) {
            Some(Entry { object: known, .. })
                if (&known.uid, known.deleting, known.generation)
                    == (&object.uid, object.deleting, object.generation) =>
            {
                cache.update(object)
            }
            _ => Vec::new(),
        });
    }
}

fn job_for(cache: &Cache, entry: &Entry, finalizer: &str) -> Option<Job> {
    let Entry { object, writes, .. } = entry;
    let owner = cache.owner(object);
    let metadata = metadata::patch_for(cache, object, finalizer);
    let is_stored = |status: &Bytes| {
        *status == object.status || writes.last == Some((status.clone(), object.status.clone()))
    };
    let status = whole_status(entry, owner).filter(|status| !is_stored(status));
    (metadata.is_some() || status.is_some()).then(|| Job {
        key: object.key.clone(),
        kind: object.kind,
        uid: object.uid.clone(),
        contested: status.is_some() && status.as_ref() == writes.last.as_ref().map(|it| &it.0),
        metadata,
        status,
        missing_broker: object.broker.clone().filter(|_| owner == Owner::Nobody),
    })
}

fn whole_status(entry: &Entry, owner: Owner) -> Option<Bytes> {
    let reported = entry.reported.as_ref().filter(|_| !entry.object.deleting)?;
    match (owner, &entry.live) {
        (Owner::Other, _) => None,
        (Owner::Nobody, _) if says_the_same(&entry.object.status, reported) => None,
        (Owner::Us, Some(live)) => {
            let mut status = value_of(reported);
            live.add_to(&mut status);
            Some(serialized(&status))
        }
        _ => Some(reported.clone()),
    }
}

/// A Trigger with no Broker has no class, so other controllers may report on it too. Whichever is
/// first has its way, or they would take turns for ever.
fn says_the_same(stored: &[u8], reported: &[u8]) -> bool {
    let gist = |status: &[u8]| {
        let status = value_of(status);
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let ready = conditions.find(|condition| condition["type"] == READY);
        (status["observedGeneration"].as_i64(), ready.map(|ready| ready["reason"].clone()))
    };
    gist(stored) == gist(reported)
}
