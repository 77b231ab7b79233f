//! What KafkaSinks and KafkaSources have in common. Each is probed beside the loop, again and
//! again, and what it made is removed with it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task;
use std::time::Duration;

use parking_lot::Mutex;
use switchyard_model::{SinkRoute, may_be_same_log};
use switchyard_resources::{Condition, Conditions, Kind, TopicTemplate};
use switchyard_runtime::Backoff;
use switchyard_storage::Result;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::context::{Context, Routed};
use super::kafka::connections::share_an_address;
use super::kafka::probe::{Holdings, Probe, Prober, RESERVED, says_the_same};
use crate::key::Key;
use crate::runtime::{
    Awaited, Claimant, Dependency, Jobs, Lookup, MadeTopic, ObjectState, Problem, StorageClaim,
    Verdict, condition,
};

/// How often a healthy connector is probed, on average.
const CHECK_INTERVAL: Duration = Duration::from_secs(20);
/// How long the readiness of a starting process waits for a first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(2);

/// Those of one kind.
pub(crate) struct Connectors {
    prober: Arc<Prober>,
    jobs: Jobs<ProbeEvent>,
    by_key: HashMap<Key, Connector>,
    /// To sweep once the removal of their routes is stored, and whether their topic stays.
    retired: Vec<(Arc<Holdings>, bool)>,
}

struct Connector {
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

enum ProbeEvent {
    /// With the token of the round that it answers.
    Probed(Key, CancellationToken, Verdict),
    NoLongerAwaited(Awaited),
    Nothing,
}

impl Connector {
    fn new(claimant: Claimant, claim: Option<StorageClaim>) -> Self {
        let (topic_ids, turn) = Default::default();
        let holdings = Holdings { claimant, claim: Mutex::new(claim), topic_ids, turn };
        Self { holdings: Arc::new(holdings), watch: None }
    }
}

impl Connectors {
    pub(crate) fn new(prober: Arc<Prober>) -> Self {
        Self { prober, jobs: Jobs::default(), by_key: HashMap::new(), retired: Vec::new() }
    }

    pub(crate) fn inherit<K: Routed>(&mut self, cx: &mut Context<K>) {
        for (key, claimant, claim) in cx.inherited() {
            let uid = claimant.uid();
            let may_return = cx.is_at(&key, uid) || cx.missing(&key, uid).is_some();
            let is_deleted = claim.as_ref().is_some_and(|claim| claim.deleted);
            let is_foreign = matches!(cx.state_of(&key).0, ObjectState::Foreign);
            if is_foreign {
                cx.delete(uid);
            }
            let connector = Connector::new(claimant, claim);
            if may_return || (is_foreign && !is_deleted) {
                cx.enqueue(key.clone());
                self.by_key.insert(key, connector);
            } else {
                self.retire(cx, connector);
            }
        }
    }

    /// Notes which object, if any, is at `key` now. If there is one to reconcile, it tells whether
    /// that is valid and within its quota.
    pub(crate) fn track<K: Routed>(
        &mut self,
        cx: &mut Context<K>,
        key: &Key,
        state: ObjectState,
    ) -> Option<Verdict> {
        let valid = match state {
            ObjectState::Loading => return None,
            ObjectState::Foreign => {
                self.leave(cx, key);
                return None;
            }
            ObjectState::Invalid(errors) => Err(Problem::invalid_spec(errors)),
            ObjectState::Served { .. } | ObjectState::BrokerInvalid(_) => Ok(()),
        };
        let present = cx.claimant();
        if let Some(former) = self.by_key.get(key).map(|it| it.holdings.clone()) {
            let uid = former.claimant.uid();
            let missing = present.is_none().then(|| cx.missing(key, uid));
            if present.as_ref().is_some_and(|it| it.uid() == uid) {
                cx.inventory().restore(key, uid);
            } else if let Some(missing) = missing.flatten() {
                self.leave(cx, key);
                if former.claim.lock().is_some() {
                    cx.inventory().add(key, uid, missing);
                }
            } else if let Some(deleted) = self.by_key.remove(key) {
                cx.inventory().remove(key, uid);
                cx.set_connection(key, None);
                self.retire(cx, deleted);
            }
        }
        let present = present?;
        self.by_key.entry(key.clone()).or_insert_with(|| Connector::new(present.clone(), None));
        Some(valid.and_then(|()| cx.admit(key, present.uid())))
    }

    /// Stops serving one that is missing or another controller's, and deletes nothing.
    fn leave<K: Routed>(&mut self, cx: &mut Context<K>, key: &Key) {
        let Some(connector) = self.by_key.get_mut(key) else { return };
        connector.watch = None;
        cx.set_connection(key, None);
        cx.delete(connector.holdings.claimant.uid());
    }

    fn retire<K: Routed>(&mut self, cx: &mut Context<K>, Connector { holdings, .. }: Connector) {
        cx.delete(holdings.claimant.uid());
        let made = holdings.made_topic();
        let spare_topic = made.as_ref().is_some_and(|topic| is_in_use(cx, topic));
        // At once, since a namesake's probe may start before the sweep does.
        self.prober.doomed.lock().extend(made.filter(|_| !spare_topic).map(|it| it.id));
        self.retired.push((holdings, spare_topic));
    }

    pub(crate) fn sweep_retired(&mut self) {
        for (holdings, spare_topic) in self.retired.drain(..) {
            let prober = self.prober.clone();
            self.jobs.spawn(async move {
                prober.sweep(&holdings, spare_topic).await.map(|()| ProbeEvent::Nothing)
            });
        }
    }

    /// What Kafka last said to these settings; `None` until it has answered. The object is
    /// reconciled again whenever that changes.
    pub(crate) fn probe<K: Routed>(
        &mut self,
        cx: &mut Context<K>,
        key: &Key,
        probe: Verdict<Probe>,
        unpinned: Vec<String>,
    ) -> Option<Verdict> {
        cx.set_connection(key, probe.as_ref().ok().map(|probe| &probe.access));
        let connector = self.by_key.get_mut(key)?;
        let probe = match probe {
            Ok(probe) => probe,
            Err(problem) => {
                connector.watch = None;
                return Some(Err(problem));
            }
        };
        if let Some(watch) = connector.watch.as_ref().filter(|watch| *watch.probe == probe) {
            return watch.outcome.clone();
        }
        let (probe, backoff) = (Arc::new(probe), Backoff::default());
        connector.watch = Some(Watch { probe, unpinned, outcome: None, backoff, round: None });
        let (round, awaited) = (self.start_round(key, Duration::ZERO)?, cx.awaited());
        self.jobs.spawn(async move {
            let _ = timeout(FIRST_ANSWER, round.cancelled()).await;
            Ok(ProbeEvent::NoLongerAwaited(awaited))
        });
        None
    }

    pub(crate) fn owns_topic(&self, key: &Key) -> bool {
        self.by_key.get(key).is_some_and(|it| it.holdings.made_topic().is_some())
    }

    pub(crate) fn topic_ids(&self, key: &Key) -> BTreeMap<String, String> {
        self.by_key.get(key).map(|it| it.holdings.topic_ids.lock().clone()).unwrap_or_default()
    }

    fn start_round(&mut self, key: &Key, delay: Duration) -> Option<CancellationToken> {
        let Connector { holdings, watch } = self.by_key.get_mut(key)?;
        let (watch, token) = (watch.as_mut()?, CancellationToken::new());
        watch.round = Some(token.clone().drop_guard());
        let (prober, holdings, key) = (self.prober.clone(), holdings.clone(), key.clone());
        let (probe, unpinned, round) = (watch.probe.clone(), watch.unpinned.clone(), token.clone());
        self.jobs.spawn(async move {
            round.run_until_cancelled(sleep(delay)).await;
            let outcome = prober.probe(&probe, &unpinned, &holdings, &round).await?;
            Ok(outcome
                .map_or(ProbeEvent::Nothing, |outcome| ProbeEvent::Probed(key, round, outcome)))
        });
        Some(token)
    }

    pub(crate) fn poll<K: Routed>(
        &mut self,
        cx: &mut Context<K>,
        task: &mut task::Context,
    ) -> Result<bool> {
        let Some(event) = self.jobs.poll(task)? else { return Ok(false) };
        match event {
            ProbeEvent::Probed(key, round, outcome) if !round.is_cancelled() => {
                self.finish_round(cx, key, outcome);
            }
            ProbeEvent::NoLongerAwaited(awaited) => drop(awaited),
            ProbeEvent::Probed(..) | ProbeEvent::Nothing => {}
        }
        Ok(true)
    }

    fn finish_round<K: Routed>(&mut self, cx: &mut Context<K>, key: Key, outcome: Verdict) {
        let Some(watch) = self.by_key.get_mut(&key).and_then(|it| it.watch.as_mut()) else {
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
            cx.enqueue(key.clone());
        }
        self.start_round(&key, wait);
    }
}

/// Whether a Broker or another sink has come to write to the topic, or may by its template.
fn is_in_use(cx: &Lookup, topic: &MadeTopic) -> bool {
    let writes_to_it = |sink: &Arc<SinkRoute>| {
        let template = sink.template.as_deref().and_then(|it| TopicTemplate::parse(it).ok());
        // Nothing tells which cluster a template's address leads to, so it may be this one.
        let may_fill_it = template.is_some_and(|it| topic.name.starts_with(it.prefix()));
        (sink.topic_id.as_ref() == Some(&topic.id)
            || may_fill_it
            || (sink.topic == topic.name && share_an_address(&sink.access, &topic.access)))
            && cx.json(&Key::of_kind(Kind::KafkaSink, &sink.namespace, &sink.name)).is_some()
    };
    cx.table.sinks().values().any(writes_to_it)
        || cx.table.brokers().values().any(|broker| {
            broker.topic() == topic.name && may_be_same_log(&broker.incarnation, &topic.id)
        })
}

/// Refuses the installation's own topics, and lists those of Brokers that `topics` may be.
pub(crate) fn brokers_topics(cx: &Lookup, topics: &[String]) -> Verdict<Vec<(String, String)>> {
    if let Some(topic) = topics.iter().find(|it| cx.config.connections.is_reserved(it)) {
        return Err(reserved_name(cx, RESERVED, &format!("topic {topic}")));
    }
    topics.iter().for_each(|topic| cx.depend_on(Dependency::BrokersOnTopic(topic.clone())));
    let brokers = cx.table.brokers().values().filter(|broker| broker.external);
    let namesakes = brokers.filter(|broker| topics.iter().any(|it| it == broker.topic()));
    Ok(namesakes.map(|it| (it.topic().to_owned(), it.incarnation.clone())).collect())
}

pub(crate) fn reserved_name(cx: &Lookup, reason: &'static str, what: &str) -> Problem {
    let own = &cx.config.installation;
    Problem::new(reason, format!("{what}: names that start with `{own}.` or `__` are reserved"))
}

/// The condition that tells of the probe. While Kafka is being asked, the one in `stored` stays.
pub(crate) fn probed(
    kind: &str,
    outcome: Option<&Verdict>,
    stored: Option<&Conditions>,
) -> Condition {
    let asking = || condition::<()>(kind, &Err(Problem::pending("Probing", "waiting for Kafka")));
    match outcome {
        Some(outcome) => condition(kind, outcome),
        None => stored.and_then(|it| it.get(kind)).cloned().unwrap_or_else(asking),
    }
}
