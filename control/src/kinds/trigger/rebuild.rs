//! Rebuilding routes that the revisions have lost, from the resources and the checkpoints.
//!
//! A checkpoint drops the cursor of a Trigger that has no route. So dispatchers wait while theirs
//! is ahead of the table, and a rebuilt table is stored whole, as one revision.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;
use switchyard_model::progress::Report;
use switchyard_model::{Offset, Revision, Rule, RuleVersion, Uid, qualified_log};
use switchyard_resources::{Kind, Trigger};
use switchyard_storage::{Result, Storage, StorageError};

use super::selection::{following, nothing};
use crate::key::{Key, text};
use crate::kinds::broker::PINNED_TOPIC;
use crate::runtime::{Lookup, Problem, Verdict};

/// Every checkpoint has heard of this revision, so its rules send no cursor back.
const LONG_AGO: Revision = 1;
/// Tells the next leader, too, that the Trigger had a route.
const ROUTE_LOST: &str = "RouteLost";

/// The Triggers whose routes are lost or may be out of date, until each has been reconciled.
pub(crate) struct Rebuild(HashMap<Uid, Remains>);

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
    /// Also gives the newest revision that a checkpoint knows and the table does not.
    pub(crate) async fn find(
        cx: &Lookup,
        storage: &dyn Storage,
    ) -> Result<(Self, Option<Revision>)> {
        let brokers = brokers_once_routed(cx, storage).await?;
        let newest = brokers.values().flatten().map(|ahead| ahead.revision).max();
        Ok((Self::find_triggers(cx, &brokers), newest))
    }

    /// A status says Ready only once the route is stored, so it tells which routes there were.
    fn find_triggers(cx: &Lookup, brokers: &HashMap<Key, Option<Ahead>>) -> Self {
        let lost = cx.keys(Kind::Trigger, None).into_iter().filter_map(|key| {
            let trigger: Trigger = cx.peek(&key)?;
            let (uid, status) = (Uid::from(&*trigger.metadata.uid), &trigger.status);
            let subscription = status.conditions.get("SubscriptionReady");
            let was_ready = subscription.is_some_and(|it| it.is_true() || it.reason == ROUTE_LOST);
            let had_present_filter =
                was_ready && status.observed_generation == trigger.metadata.generation;
            let broker = brokers.get(&Key::broker(trigger.broker().0, trigger.broker().1))?;
            let remains = match (broker, cx.table.triggers().get(&uid)) {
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

    pub(crate) fn log(&self) {
        if !self.is_empty() {
            let triggers = self.0.len();
            tracing::error!(triggers, "Triggers have lost their routes or edits; rebuilding those");
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, uid: &str) -> bool {
        self.0.contains_key(uid)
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

    /// Why a Trigger is not subscribed, put so that it shows if its route is yet to be rebuilt.
    pub(super) fn note_lost_route(&self, cx: &Lookup, trigger: &Trigger, why: Problem) -> Problem {
        let uid = trigger.metadata.uid.as_str();
        if !self.has(uid) || cx.table.triggers().contains_key(uid) {
            return why;
        }
        Problem::new(ROUTE_LOST, format!("its lost route cannot be rebuilt yet: {}", why.message))
    }
}

/// The Brokers that this installation has served, each with its checkpoints if they are ahead.
async fn brokers_once_routed(
    cx: &Lookup,
    storage: &dyn Storage,
) -> Result<HashMap<Key, Option<Ahead>>> {
    let own_topics = format!("{}.broker.", cx.config.installation);
    let mut candidates = Vec::new();
    for route in cx.table.brokers().values() {
        let key = Key::broker(&route.namespace, &route.name);
        candidates.push((key, route.uid.clone(), vec![route.log.clone()], cx.table.revision));
    }
    for key in cx.keys(Kind::Broker, None) {
        let Some(broker) = cx.peek::<Value>(&key) else { continue };
        let uid = text(&broker, "/metadata/uid");
        if let Some(topic) = broker["status"]["annotations"][PINNED_TOPIC].as_str()
            && !cx.table.brokers().contains_key(uid)
        {
            candidates.push((key, uid.into(), vec![topic.into(), qualified_log(topic, uid)], 0));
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
