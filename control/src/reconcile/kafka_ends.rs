//! What KafkaSinks and KafkaSources, the *ends*, have in common: each is probed beside the loop,
//! again and again, and leaves nothing behind.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use switchyard_kafka::Connections;
use switchyard_model::{Access, Change, SinkRoute, Uid, may_be_same_log};
use switchyard_resources::{Condition, Conditions, GROUP, SOURCES_GROUP, TopicTemplate};
use switchyard_runtime::Backoff;
use switchyard_storage::{Result, Storage, StorageError};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Reconciler;
use super::kafka_rivals::share_an_address;
use super::probe::{Holdings, Probe, Prober, RESERVED, says_the_same};
use super::resources::{Claim, Holder, MadeTopic, Resources, Standing};
use super::status::{Problem, Verdict, condition};
use crate::key::{Key, prefix, text};

/// How often a healthy end is probed, on average.
const CHECK_INTERVAL: Duration = Duration::from_secs(20);
/// How long the readiness of a starting process waits for a first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(2);

pub(super) struct Ends {
    pub(super) running: JoinSet<Result<News>>,
    /// How many first answers are still worth waiting for.
    pub(super) awaited: usize,
    prober: Arc<Prober>,
    by_key: HashMap<Key, End>,
    /// To sweep once the removal of their routes is stored, and whether their topic stays.
    retired: Vec<(Arc<Holdings>, bool)>,
}

struct End {
    holdings: Arc<Holdings>,
    watch: Option<Watch>,
}

/// The probing of one set of settings. Dropping it ends that.
struct Watch {
    probe: Arc<Probe>,
    unpinned: Vec<String>,
    outcome: Option<Verdict>,
    backoff: Backoff,
    round: Option<DropGuard>,
}

pub(super) enum News {
    /// With the token of the round that it answers.
    Probed(Key, CancellationToken, Verdict),
    NoLongerAwaited,
    Nothing,
}

impl Ends {
    pub(super) fn new(
        connections: Connections,
        storage: Arc<dyn Storage>,
        resources: Arc<dyn Resources>,
    ) -> Self {
        let (doomed, turns, running, by_key, retired) = Default::default();
        let prober = Arc::new(Prober { connections, storage, resources, doomed, turns });
        Self { running, awaited: 0, prober, by_key, retired }
    }

    /// What Kafka last said to these settings; `None` until it has answered. The end is
    /// reconciled again whenever that changes.
    fn outcome(
        &mut self,
        key: &Key,
        probe: Verdict<Probe>,
        unpinned: Vec<String>,
    ) -> Option<Verdict> {
        let end = self.by_key.get_mut(key)?;
        let probe = match probe {
            Ok(probe) => probe,
            Err(problem) => {
                end.watch = None;
                return Some(Err(problem));
            }
        };
        if let Some(watch) = end.watch.as_ref().filter(|watch| *watch.probe == probe) {
            return watch.outcome.clone();
        }
        let (probe, backoff) = (Arc::new(probe), Backoff::default());
        end.watch = Some(Watch { probe, unpinned, outcome: None, backoff, round: None });
        let round = self.start_round(key, Duration::ZERO)?;
        self.awaited += 1;
        self.running.spawn(async move {
            let _ = timeout(FIRST_ANSWER, round.cancelled()).await;
            Ok(News::NoLongerAwaited)
        });
        None
    }

    pub(super) fn owns_topic(&self, key: &Key) -> bool {
        self.by_key.get(key).is_some_and(|end| end.holdings.made_topic().is_some())
    }

    pub(super) fn topic_ids(&self, key: &Key) -> BTreeMap<String, String> {
        self.by_key.get(key).map(|end| end.holdings.topic_ids.lock().clone()).unwrap_or_default()
    }

    pub(super) fn probed_access(&self, key: &Key) -> Option<&Access> {
        Some(&self.by_key.get(key)?.watch.as_ref()?.probe.access)
    }

    pub(super) fn probed_accesses(&self) -> impl Iterator<Item = (&Key, &Access)> {
        self.by_key.iter().filter_map(|(key, end)| Some((key, &end.watch.as_ref()?.probe.access)))
    }

    pub(super) fn sweep_retired(&mut self) {
        for (holdings, spare_topic) in self.retired.drain(..) {
            let prober = self.prober.clone();
            self.running.spawn(async move {
                prober.sweep(&holdings, spare_topic).await.map(|()| News::Nothing)
            });
        }
    }

    fn start_round(&mut self, key: &Key, delay: Duration) -> Option<CancellationToken> {
        let End { holdings, watch } = self.by_key.get_mut(key)?;
        let (watch, token) = (watch.as_mut()?, CancellationToken::new());
        watch.round = Some(token.clone().drop_guard());
        let (prober, holdings, key) = (self.prober.clone(), holdings.clone(), key.clone());
        let (probe, unpinned, round) = (watch.probe.clone(), watch.unpinned.clone(), token.clone());
        self.running.spawn(async move {
            round.run_until_cancelled(sleep(delay)).await;
            let outcome = prober.probe(&probe, &unpinned, &holdings, &round).await?;
            Ok(outcome.map_or(News::Nothing, |outcome| News::Probed(key, round, outcome)))
        });
        Some(token)
    }
}

impl End {
    fn new(uid: Uid, claim: Option<Claim>) -> Self {
        let (topic_ids, turn) = Default::default();
        let holdings = Holdings { uid, claim: Mutex::new(claim), topic_ids, turn };
        Self { holdings: Arc::new(holdings), watch: None }
    }
}

impl Reconciler {
    /// Takes on the routes and claims of earlier leaders, and queues every end.
    pub(super) fn inherit_ends(&mut self) {
        let mut inherited = HashMap::new();
        for (uid, route) in self.table.sinks() {
            inherited.insert(uid.clone(), (Key::kafka_sink(&route.namespace, &route.name), None));
        }
        for (uid, route) in self.table.kafka_sources() {
            inherited.insert(uid.clone(), (Key::kafka_source(&route.namespace, &route.name), None));
        }
        let claims = self.resources.inherited_claims().into_iter();
        let claims = claims.filter(|(_, claim)| claim.holder != Holder::Broker);
        inherited.extend(claims.map(|(uid, claim)| (uid, (claim.key(), Some(claim)))));
        for (uid, (key, claim)) in inherited {
            let stored = self.read(&key).ok().flatten();
            let is_current = stored.is_some_and(|stored| text(&stored, "/metadata/uid") == &*uid);
            let is_missing = self.resources.missing(&key, &uid).is_some();
            let is_deleted = claim.as_ref().is_some_and(|claim| claim.deleted);
            let end = End::new(uid, claim);
            let is_foreign = matches!(self.resources.standing(&key).0, Standing::Foreign);
            if is_foreign {
                self.unroute_end(&end.holdings.uid);
            }
            if is_current || is_missing || (is_foreign && !is_deleted) {
                self.queue.push(key.clone());
                self.ends.by_key.insert(key, end);
            } else {
                self.retire_end(end);
            }
        }
        for (group, plural) in [(GROUP, "kafkasinks"), (SOURCES_GROUP, "kafkasources")] {
            let stored = self.resources.keys(&prefix(group, plural, None));
            stored.into_iter().for_each(|key| self.queue.push(key));
        }
    }

    /// [`Ends::outcome`], which may leave a connection to another object.
    pub(super) fn probe_end(
        &mut self,
        key: &Key,
        probe: Verdict<Probe>,
        unpinned: Vec<String>,
    ) -> Option<Verdict> {
        let next = probe.as_ref().ok().map(|probe| &probe.access);
        if self.ends.probed_access(key).is_some_and(|access| Some(access) != next) {
            self.wake_rivals(key.namespace());
        }
        self.ends.outcome(key, probe, unpinned)
    }

    /// Notes which object, if any, is at `key` now, and retires one that was deleted.
    pub(super) fn track_end(&mut self, key: &Key, uid: Option<&str>) {
        if let Some(former) = self.ends.by_key.get(key).map(|end| end.holdings.clone()) {
            let missing = uid.is_none().then(|| self.resources.missing(key, &former.uid));
            if uid == Some(&former.uid) {
                self.kept.inventory.restore(key, &former.uid);
            } else if let Some(missing) = missing.flatten() {
                self.leave_end(key);
                if former.claim.lock().is_some() {
                    self.kept.inventory.add(key, &former.uid, missing);
                }
            } else if let Some(end) = self.ends.by_key.remove(key) {
                self.kept.inventory.remove(key, &former.uid);
                self.retire_end(end);
                self.wake_rivals(key.namespace());
            }
        }
        if let Some(uid) = uid {
            self.ends.by_key.entry(key.clone()).or_insert_with(|| End::new(uid.into(), None));
        }
    }

    /// Stops serving an end that is missing or another controller's, and deletes nothing.
    pub(super) fn leave_end(&mut self, key: &Key) {
        let Some(end) = self.ends.by_key.get_mut(key) else { return };
        end.watch = None;
        let uid = end.holdings.uid.clone();
        self.unroute_end(&uid);
        self.wake_rivals(key.namespace());
    }

    pub(super) fn unroute_end(&mut self, uid: &Uid) {
        if let Some(sink) = self.table.sinks().get(uid).cloned() {
            self.wake_rivals(&sink.namespace);
            self.stage(Change::DeleteSink(uid.clone()));
        }
        if let Some(source) = self.table.kafka_sources().get(uid).cloned() {
            self.wake_rivals(&source.namespace);
            self.stage(Change::DeleteSource(uid.clone()));
        }
    }

    fn retire_end(&mut self, End { holdings, .. }: End) {
        self.unroute_end(&holdings.uid);
        let made = holdings.made_topic();
        let spare_topic = made.as_ref().is_some_and(|topic| self.is_in_use(topic));
        // At once, since a namesake's probe may start before the sweep does.
        self.ends.prober.doomed.lock().extend(made.filter(|_| !spare_topic).map(|it| it.id));
        self.ends.retired.push((holdings, spare_topic));
    }

    /// Whether a Broker or another sink has come to write to the topic, or may by its template.
    fn is_in_use(&self, topic: &MadeTopic) -> bool {
        let writes_to_it = |sink: &Arc<SinkRoute>| {
            let template = sink.template.as_deref().and_then(|it| TopicTemplate::parse(it).ok());
            // Nothing tells which cluster a template's address leads to, so it may be this one.
            let may_fill_it = template.is_some_and(|it| topic.name.starts_with(it.prefix()));
            (sink.topic_id.as_ref() == Some(&topic.id)
                || may_fill_it
                || (sink.topic == topic.name && share_an_address(&sink.access, &topic.access)))
                && self.resources.get(&Key::kafka_sink(&sink.namespace, &sink.name)).is_some()
        };
        self.table.sinks().values().any(writes_to_it)
            || self.table.brokers().values().any(|broker| {
                broker.topic() == topic.name && may_be_same_log(&broker.incarnation, &topic.id)
            })
    }

    pub(super) fn hear(
        &mut self,
        news: std::result::Result<Result<News>, JoinError>,
    ) -> Result<()> {
        match news.map_err(|error| StorageError::Unavailable(error.to_string()))?? {
            News::Probed(key, round, outcome) if !round.is_cancelled() => {
                self.finish_round(key, outcome);
            }
            News::NoLongerAwaited => self.ends.awaited -= 1,
            News::Probed(..) | News::Nothing => {}
        }
        Ok(())
    }

    fn finish_round(&mut self, key: Key, outcome: Verdict) {
        let Some(watch) = self.ends.by_key.get_mut(&key).and_then(|end| end.watch.as_mut()) else {
            return;
        };
        let wait = if outcome.is_ok() {
            // Pinning again would skip what a partition that is added later holds by then.
            watch.unpinned.clear();
            watch.backoff = Backoff::default();
            CHECK_INTERVAL.mul_f64(0.75 + fastrand::f64() / 2.0)
        } else {
            watch.backoff.fail()
        };
        let is_news = !watch.outcome.as_ref().is_some_and(|it| says_the_same(it, &outcome));
        // A topic may have been made again, with another ID.
        if is_news || outcome.is_ok() {
            watch.outcome = Some(outcome);
            self.queue.push(key.clone());
        }
        self.ends.start_round(&key, wait);
    }

    /// Refuses the installation's own topics, and lists those of Brokers that `topics` may be.
    pub(super) fn brokers_topics(
        &self,
        topics: &[String],
        dependencies: &mut Vec<Key>,
    ) -> Verdict<Vec<(String, String)>> {
        if let Some(topic) = topics.iter().find(|it| self.config.connections.is_reserved(it)) {
            return Err(self.reserved(RESERVED, &format!("topic {topic}")));
        }
        dependencies.extend(topics.iter().map(|topic| brokers_topic_key(topic)));
        let brokers = self.table.brokers().values().filter(|broker| broker.external);
        let namesakes = brokers.filter(|broker| topics.iter().any(|it| it == broker.topic()));
        Ok(namesakes.map(|it| (it.topic().to_owned(), it.incarnation.clone())).collect())
    }

    pub(super) fn reserved(&self, reason: &'static str, what: &str) -> Problem {
        let own = &self.config.installation;
        Problem::new(reason, format!("{what}: names that start with `{own}.` or `__` are reserved"))
    }
}

/// Stands among an end's dependencies for the Brokers whose topic has this name.
pub(super) fn brokers_topic_key(topic: &str) -> Key {
    Key::parse(&format!("/topic//{topic}"))
}

/// The condition that tells of the probe. While Kafka is being asked, `standing` stands.
pub(super) fn probed(
    kind: &str,
    outcome: Option<&Verdict>,
    standing: Option<&Conditions>,
) -> Condition {
    let asking = || condition::<()>(kind, &Err(Problem::pending("Probing", "waiting for Kafka")));
    match outcome {
        Some(outcome) => condition(kind, outcome),
        None => standing.and_then(|it| it.get(kind)).cloned().unwrap_or_else(asking),
    }
}
