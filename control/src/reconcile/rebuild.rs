//! Rebuilding routes that the revisions have lost, from the resources and the checkpoints.
//!
//! A checkpoint drops the cursor of a Trigger that has no route. So dispatchers wait while theirs
//! is ahead of the table, and a rebuilt table is stored whole, as one revision.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;
use switchyard_model::progress::Report;
use switchyard_model::{Offset, Revision, RoutingTable, Rule, RuleVersion, Uid, qualified_log};
use switchyard_resources::{GROUP, Trigger};
use switchyard_storage::{Result, Storage, StorageError};

use super::Reconciler;
use super::resources::Resources;
use super::selection::{following, nothing};
use super::status::{Problem, Verdict};
use super::takeover::PINNED_TOPIC;
use crate::key::{Key, prefix, text};

/// Every checkpoint has heard of this revision, so its rules send no cursor back.
const LONG_AGO: Revision = 1;
/// Tells the next leader, too, that the Trigger had a route.
const ROUTE_LOST: &str = "RouteLost";

/// The Triggers whose routes are lost or may be out of date, until each has been reconciled.
#[derive(Default)]
pub(super) struct Rebuild(HashMap<Uid, Remains>);

enum Remains {
    /// The checkpoints hold its place. `floors` is how far back any cursor may still match.
    Cursor { floors: Vec<Offset>, had_present_filter: bool },
    /// No checkpoint knows it. It was Ready some time after this.
    Created(Timestamp),
    /// Its route lacks an edit. No checkpoint shows that, so dispatchers have not waited.
    Edited,
}

/// What the checkpoints of one Broker say, where they know more than the table.
#[derive(Default)]
struct Ahead {
    revision: Revision,
    floors: Vec<Offset>,
    behind: HashSet<Uid>,
}

impl Rebuild {
    /// A status says Ready only once the route is stored, so it tells which routes there were.
    fn find_triggers(
        resources: &dyn Resources,
        table: &RoutingTable,
        brokers: &HashMap<Key, Option<Ahead>>,
    ) -> Self {
        let lost = resources.keys(&prefix(GROUP, "triggers", None)).into_iter().filter_map(|key| {
            let trigger: Trigger = serde_json::from_slice(&resources.get(&key)?).ok()?;
            let (uid, status) = (Uid::from(&*trigger.metadata.uid), &trigger.status);
            let subscription = status.conditions.get("SubscriptionReady");
            let was_ready = subscription.is_some_and(|it| it.is_true() || it.reason == ROUTE_LOST);
            let had_present_filter =
                was_ready && status.observed_generation == trigger.metadata.generation;
            let broker = brokers.get(&Key::broker(trigger.broker().0, trigger.broker().1))?;
            let remains = match (broker, table.triggers().get(&uid)) {
                (Some(ahead), _) if was_ready || ahead.behind.contains(&uid) => {
                    Remains::Cursor { floors: ahead.floors.clone(), had_present_filter }
                }
                (None, None) if was_ready => Remains::Created(trigger.metadata.creation_timestamp?),
                (None, Some(route))
                    if had_present_filter && route.generation? < status.observed_generation =>
                {
                    Remains::Edited
                }
                _ => return None,
            };
            Some((uid, remains))
        });
        Self(lost.collect())
    }

    /// Where a Trigger starts that would otherwise start at the log's end.
    pub(super) fn start_of(&self, trigger: &Trigger) -> Option<Timestamp> {
        match self.0.get(trigger.metadata.uid.as_str())? {
            Remains::Created(time) => Some(*time),
            Remains::Cursor { .. } | Remains::Edited => None,
        }
    }

    /// Puts back what was lost of a Trigger's rules. Call it once its Broker has a route.
    pub(super) fn mend(
        &mut self,
        uid: &str,
        rule: &Verdict<Rule>,
        rules: &mut Vec<RuleVersion>,
        next: Revision,
    ) {
        if rules.is_empty() && matches!(self.0.get(uid), Some(Remains::Created(_))) {
            return;
        }
        let Some(remains) = self.0.remove(uid) else { return };
        let rule = rule.clone().ok().filter(|rule| !rule.matches_nothing);
        let rule = rule.map(|rule| following(rules, rule));
        let known = RuleVersion { revision: LONG_AGO, ..RuleVersion::default() };
        match (remains, rules.last_mut(), rule) {
            (Remains::Cursor { .. }, None, Some(rule)) => rules.push(RuleVersion { rule, ..known }),
            // This keeps its cursor, and its next rule covers the time between.
            (Remains::Cursor { floors, .. }, None, None) => {
                rules.push(RuleVersion { from: floors, rule: nothing(), ..known });
            }
            (_, Some(last), _) if last.rule.matches_nothing => {}
            // An edit may be lost, and with it the offsets at which it began.
            (Remains::Cursor { had_present_filter: true, .. }, Some(last), Some(rule)) => {
                last.rule = rule;
            }
            // As a late revision, it has dispatchers look again at what they have passed over.
            (Remains::Edited, Some(last), Some(rule)) if last.rule != rule => {
                let late = RuleVersion { revision: next, rule, ..last.clone() };
                rules.push(late);
            }
            _ => {}
        }
    }
}

impl Reconciler {
    /// Starts from the stored table, or from what this process has of it if revisions are lost.
    /// `known` is the revision that it had before it took over.
    pub(super) async fn load_table(
        &mut self,
        storage: &dyn Storage,
        known: Revision,
    ) -> Result<()> {
        let mut loss = self.revisions.loss(known);
        if loss.is_none() {
            // The last leader may have stored a revision and none of its statuses.
            self.routes.catch_up().await?;
            self.adopt_stored_table()?;
        } else {
            self.table = RoutingTable::clone(&self.routes.current());
        }
        let brokers = self.brokers_once_routed(storage).await?;
        let newest = brokers.values().flatten().map(|ahead| ahead.revision).max();
        if let Some(newest) = newest {
            let stored = self.table.revision;
            loss.get_or_insert(format!("they end at {stored}, and a checkpoint knows {newest}"));
        }
        self.rebuild = Rebuild::find_triggers(&*self.resources, &self.table, &brokers);
        if let Some(cause) = loss {
            let topic = format!("{}.revisions", self.config.installation);
            tracing::error!(topic, cause, "revisions are lost; rebuilding the routes");
            self.revisions.begin_restore(self.table.revision.max(newest.unwrap_or(0)));
        } else if !self.rebuild.0.is_empty() {
            let triggers = self.rebuild.0.len();
            tracing::error!(triggers, "Triggers have lost their routes or edits; rebuilding those");
        }
        Ok(())
    }

    /// Why a Trigger is not subscribed, put so that it shows if its route is yet to be rebuilt.
    pub(super) fn note_lost_route(&self, trigger: &Trigger, why: Problem) -> Problem {
        let uid = trigger.metadata.uid.as_str();
        if !self.rebuild.0.contains_key(uid) || self.table.triggers().contains_key(uid) {
            return why;
        }
        Problem::new(ROUTE_LOST, format!("its lost route cannot be rebuilt yet: {}", why.message))
    }

    /// Whether an object with no route may have had one.
    pub(super) fn may_lack_routes(&self) -> bool {
        self.revisions.is_restoring() || !self.rebuild.0.is_empty()
    }

    /// Whether to store nothing yet, since a Broker's route must come with those of its Triggers.
    pub(super) fn is_rebuilding(&self) -> bool {
        if self.revisions.is_restoring() {
            return !self.is_idle();
        }
        !self.rebuild.0.is_empty() && !self.queue.is_empty()
    }

    /// The Brokers that this installation has served, each with its checkpoints if they are ahead.
    async fn brokers_once_routed(
        &self,
        storage: &dyn Storage,
    ) -> Result<HashMap<Key, Option<Ahead>>> {
        let own_topics = format!("{}.broker.", self.config.installation);
        let mut candidates = Vec::new();
        for route in self.table.brokers().values() {
            let key = Key::broker(&route.namespace, &route.name);
            candidates.push((key, route.uid.clone(), vec![route.log.clone()], self.table.revision));
        }
        for key in self.resources.keys(&prefix(GROUP, "brokers", None)) {
            let Ok(Some(broker)) = self.read::<Value>(&key) else { continue };
            let uid = text(&broker, "/metadata/uid");
            if let Some(topic) = broker["status"]["annotations"][PINNED_TOPIC].as_str()
                && !self.table.brokers().contains_key(uid)
            {
                candidates.push((
                    key,
                    uid.into(),
                    vec![topic.into(), qualified_log(topic, uid)],
                    0,
                ));
            }
        }
        let mut brokers = HashMap::new();
        for (key, uid, logs, stored) in candidates {
            let ahead = Ahead::read(storage, &logs, &uid).await?;
            let ahead = Some(ahead).filter(|ahead| ahead.revision > stored);
            if ahead.is_some() || stored > 0 || logs[0].starts_with(&own_topics) {
                brokers.insert(key, ahead);
            }
        }
        Ok(brokers)
    }
}

impl Ahead {
    async fn read(storage: &dyn Storage, logs: &[String], broker: &str) -> Result<Self> {
        let mut ahead = Self::default();
        for log in logs {
            let checkpoints = match storage.checkpoints(log).await {
                // The Broker's status reports that, and the others go on.
                Err(StorageError::Damaged(_)) => continue,
                checkpoints => checkpoints?,
            };
            for (partition, stored) in checkpoints {
                let Some((report, revision)) = Report::with_revision(&stored) else { continue };
                if *report.progress.broker != *broker {
                    continue;
                }
                ahead.revision = ahead.revision.max(revision);
                ahead.floors.resize(partition as usize, 0);
                ahead.floors.push(report.progress.rematch_from);
                ahead.behind.extend(report.triggers.into_iter().map(|trigger| trigger.uid));
            }
        }
        Ok(ahead)
    }
}
