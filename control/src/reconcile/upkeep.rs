//! Keeping each Broker's log as it should be: when to visit it, and what to make of the result.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use switchyard_model::progress::{LogCut, Report};
use switchyard_model::{Change, LogInfo, TriggerRoute, Uid};
use switchyard_runtime::Backoff;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Reconciler;
use super::jobs::{Places, Visit, Visited};
use super::placement::{WantedLog, trouble};
use super::resources::Claim;
use super::rules::{Horizon, MAX_RULE_VERSIONS};
use super::start::{Start, Ticket};
use super::status::Problem;
use crate::key::Key;

/// How often a healthy log is checked, on average, and old filter versions are pruned.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct LogState {
    /// The last valid settings.
    pub(super) wanted: Option<WantedLog>,
    /// The settings that `info` or `trouble` is the outcome of.
    pub(super) attempted: Option<WantedLog>,
    pub(super) info: Option<LogInfo>,
    pub(super) trouble: Option<Problem>,
    pub(super) claim: Option<Claim>,
    /// Triggers that need the log's end offsets, taken after they were seen.
    pub(super) waiting: HashMap<Key, Ticket>,
    /// Deleted Triggers that need them too.
    pub(super) ending: Vec<Uid>,
    pub(super) turn: Arc<Mutex<()>>,
    stored_claim: Option<Claim>,
    next_visit: Option<Instant>,
    backoff: Backoff,
}

impl LogState {
    pub(super) fn with_claim(claim: Option<Claim>) -> Self {
        Self { stored_claim: claim.clone(), claim, ..Self::default() }
    }

    pub(super) fn is_pending(&self) -> bool {
        self.wanted != self.attempted
    }
}

impl Reconciler {
    /// Visits the log if there is a reason to, and no visit is under way.
    pub(super) fn visit_log(&mut self, key: Key) {
        let Some(broker) = self.brokers.get_mut(&key) else { return };
        let (log, route) = (&mut broker.log, self.table.brokers().get(&broker.uid));
        let due = log.next_visit.is_some_and(|at| at <= Instant::now());
        let awaited = !log.waiting.is_empty() || !log.ending.is_empty();
        let urgent = log.is_pending() || (awaited && route.is_some() && log.trouble.is_none());
        let claim = log.claim.clone().filter(|_| log.claim != log.stored_claim);
        if !urgent && !due && claim.is_none() {
            return;
        }
        let Ok(turn) = log.turn.clone().try_lock_owned() else { return };
        let ensure =
            log.wanted.clone().filter(|_| due || log.is_pending() || log.trouble.is_some());
        let visit = Visit {
            broker: key,
            uid: broker.uid.clone(),
            urgent,
            claim,
            ensure,
            route: route.cloned(),
            tickets: std::mem::take(&mut log.waiting),
            ending: std::mem::take(&mut log.ending),
            read_checkpoints: due && !self.table.triggers_of(&broker.uid).is_empty(),
            _turn: turn,
        };
        log.stored_claim.clone_from(&log.claim);
        if due && let Some(at) = log.next_visit.take() {
            self.timers.remove(&(at, visit.broker.clone()));
        }
        self.urgent_visits += usize::from(visit.delays_readiness());
        self.running.spawn(self.jobs.clone().visit(visit));
    }

    pub(super) fn finish_visit(&mut self, visited: Visited) {
        let Visited { visit, ensured, places, checkpoints } = visited;
        self.urgent_visits -= usize::from(visit.delays_readiness());
        let key = visit.broker;
        let Some(broker) = self.brokers.get_mut(&key).filter(|it| it.uid == visit.uid) else {
            return;
        };
        let log = &mut broker.log;
        log.trouble = (ensured.clone().and_then(Result::err))
            .or(places.as_ref().and_then(|result| result.as_ref().err()).map(trouble));
        if let Some(ensured) = ensured {
            (log.attempted, log.info) = (visit.ensure, ensured.ok());
        }
        let wait = if log.trouble.is_some() {
            log.backoff.fail()
        } else {
            log.backoff = Backoff::default();
            CHECK_INTERVAL.mul_f64(0.75 + fastrand::f64() / 2.0)
        };
        let route = self.table.brokers().get(&visit.uid);
        let incarnation = (log.info.as_ref().map(|info| info.incarnation.clone()))
            .or(route.map(|route| route.incarnation.clone()));
        let mut tickets = visit.tickets;
        if let (Some(Ok(Places { bounds, times, groups, epochs })), Some(incarnation)) =
            (places, incarnation)
        {
            let first = route.is_none();
            self.require_proofs(&visit.uid, &bounds);
            if let Some(checkpoints) = checkpoints {
                self.follow_cuts(&visit.uid, &checkpoints);
                self.prune_rules(&visit.uid, &Horizon::new(&incarnation, &bounds, &checkpoints));
            }
            let (firsts, ends) = bounds.iter().map(|range| (range.start, range.end)).collect();
            let broker = visit.uid;
            let start =
                Arc::new(Start { broker, incarnation, firsts, ends, times, groups, epochs });
            self.end_claims(&key, &visit.ending, &start);
            for (trigger, ticket) in tickets {
                self.starts.insert(trigger.clone(), (Some(ticket), start.clone()));
                self.queue.push(trigger);
            }
            if first {
                self.start_together(&key, &start);
            }
        } else {
            tickets.extend(log.waiting.drain());
            log.waiting = tickets;
            log.ending.extend(visit.ending);
        }
        self.visit_within(&key, wait);
        self.queue.push(key);
    }

    /// Nothing is accepted before a Broker has a route, so its first ends suit every Trigger that
    /// is there by then, however far back in the queue.
    fn start_together(&mut self, key: &Key, start: &Arc<Start>) {
        if let Some(broker) = self.brokers.get_mut(key) {
            broker.log.waiting.clear();
        }
        for trigger in self.queue.dependents_of(key).into_iter().filter(Key::is_trigger) {
            self.starts.entry(trigger.clone()).or_insert((None, start.clone()));
            self.queue.push(trigger);
        }
    }

    /// Brings the next visit forward, if it is further off than `wait`.
    pub(super) fn visit_within(&mut self, key: &Key, wait: Duration) {
        let Some(broker) = self.brokers.get_mut(key) else { return };
        let at = Instant::now() + wait;
        if broker.log.next_visit.is_none_or(|planned| at < planned) {
            if let Some(planned) = broker.log.next_visit.replace(at) {
                self.timers.remove(&(planned, key.clone()));
            }
            self.timers.insert((at, key.clone()));
        }
    }

    /// Owners correct the offsets that a cut has lost by themselves. This makes it last.
    fn follow_cuts(&mut self, broker: &Uid, checkpoints: &BTreeMap<u32, Bytes>) {
        let Some(broker) = self.table.brokers().get(broker).cloned() else { return };
        for (&partition, checkpoint) in checkpoints {
            let report = Report::decode(checkpoint).filter(|it| it.progress.is_of(&broker));
            let Some(cuts) = report.map(|it| it.cuts).filter(|cuts| !cuts.is_empty()) else {
                continue;
            };
            for route in self.table.triggers_of(&broker.uid).values() {
                if let Some(route) = LogCut::correct(&cuts, route, partition) {
                    self.stage(Change::PutTrigger(Arc::new(route)));
                }
            }
        }
    }

    fn prune_rules(&mut self, broker: &Uid, horizon: &Horizon) {
        for route in self.table.triggers_of(broker).values() {
            let obsolete = horizon.obsolete(&route.rules);
            if obsolete == 0 {
                continue;
            }
            let only_the_end_is_left =
                matches!(&route.rules[obsolete..], [last] if last.rule.matches_nothing);
            if route.deleted && only_the_end_is_left {
                self.stage(Change::DeleteTrigger(route.uid.clone()));
                continue;
            }
            if route.rules.len() >= MAX_RULE_VERSIONS {
                self.queue.push(Key::trigger(&route.namespace, &route.name));
            }
            let mut route = TriggerRoute::clone(route);
            route.rules.drain(..obsolete);
            self.stage(Change::PutTrigger(Arc::new(route)));
        }
    }
}
