//! Writing `status.delivery` and the `Delivering` condition, sparingly: every write is stored by
//! etcd and sent to every watcher.

use std::collections::HashMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use switchyard_model::{RoutingTable, Uid};
use switchyard_resources::{Condition, DELIVERING, DeliveryStatus};
use switchyard_revisions::Routes;
use tokio::time::Instant;

use super::seen::Status;
use super::{Latest, next};
use crate::key::Key;
use crate::live::Observer;
use crate::store::kubernetes::cluster::Cluster;
use crate::store::kubernetes::object::Live;

const BROKERS_PER_ROUND: usize = 16;
const WRITES_PER_ROUND: usize = 20;
/// How many of those may be for figures alone, which on a busy Broker never stand still.
const FIGURES_PER_ROUND: usize = 5;
/// The least time between writes to one object.
const STATE_PAUSE: Duration = Duration::from_secs(2);
const FIGURES_PAUSE: Duration = Duration::from_secs(10);

/// How a stored status differs from the live one, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    State,
    /// All is well, and nothing says so yet.
    Unstated,
    Figures,
}

struct Observed {
    key: Key,
    uid: Uid,
    condition: Condition,
    delivery: Option<DeliveryStatus>,
}

impl Observed {
    fn difference(&self, stored: &Status) -> Option<Difference> {
        if stored.conditions.is_empty() {
            return None;
        }
        let now = &self.condition;
        match stored.conditions.get(DELIVERING) {
            None if now.is_true() => Some(Difference::Unstated),
            Some(was) if (was.status, &was.reason) == (now.status, &now.reason) => {
                // The two are written together, so a condition alone means that the CRD prunes.
                let moved = stored.delivery.is_some() && stored.delivery != self.delivery;
                (moved || was.message != now.message).then_some(Difference::Figures)
            }
            _ => Some(Difference::State),
        }
    }

    fn write(self, cluster: &Cluster, stored: &Status) {
        let mut conditions = stored.conditions.clone();
        conditions.set(self.condition, Timestamp::now());
        let condition = conditions.get(DELIVERING).map(|stamped| json!(stamped));
        let live = Live { delivery: json!(self.delivery), condition };
        cluster.set_live(&self.key, &self.uid, Some(live));
    }
}

pub(super) async fn run(
    cluster: &Cluster,
    observer: &Observer,
    routes: &Routes,
    mut latest: Latest,
) {
    let mut written = HashMap::<Uid, Instant>::new();
    let mut last_broker = Uid::default();
    while let Some(objects) = next(&mut latest).await {
        let table = routes.current();
        let is_routed =
            |uid: &str| table.triggers().contains_key(uid) || table.brokers().contains_key(uid);
        written.retain(|uid, _| is_routed(uid));
        for (key, seen) in objects.iter() {
            if seen.status.conditions.get(DELIVERING).is_some() && !is_routed(&seen.id) {
                cluster.set_live(key, &seen.id, None);
            }
        }

        let mut due = Vec::new();
        for now in observe(observer, &table, &mut last_broker).await {
            let seen = objects.get(&now.key).filter(|seen| seen.id == now.uid);
            let Some(stored) = seen.map(|seen| &seen.status) else { continue };
            let Some(difference) = now.difference(stored) else { continue };
            let pause = if difference == Difference::Figures { FIGURES_PAUSE } else { STATE_PAUSE };
            let at = written.get(&now.uid).copied();
            if at.is_none_or(|at| at.elapsed() >= pause) {
                due.push((difference, at, now, stored));
            }
        }
        due.sort_by_key(|(difference, at, ..)| (*difference, *at));
        let states = due.partition_point(|(difference, ..)| *difference != Difference::Figures);
        due.truncate(WRITES_PER_ROUND.min(states + FIGURES_PER_ROUND));
        for (.., now, stored) in due {
            written.insert(now.uid.clone(), Instant::now());
            now.write(cluster, stored);
        }
    }
}

/// Looks at the Brokers whose turn it is, which are those after `last`, and at their Triggers.
async fn observe(observer: &Observer, table: &RoutingTable, last: &mut Uid) -> Vec<Observed> {
    let all = table.brokers();
    let later = all.range::<_, Uid>((Excluded(&*last), Unbounded)).map(|(uid, _)| uid.clone());
    let turn = BROKERS_PER_ROUND.min(all.len());
    let uids: Vec<Uid> = later.chain(all.keys().cloned()).take(turn).collect();
    *last = uids.last().cloned().unwrap_or_default();

    let (survey, mut found) = (observer.survey(&uids).await, Vec::new());
    for broker in uids.iter().filter_map(|uid| all.get(uid)) {
        found.extend(survey.broker(&broker.uid).map(|condition| Observed {
            key: Key::broker(&broker.namespace, &broker.name),
            uid: broker.uid.clone(),
            condition,
            delivery: None,
        }));
        for trigger in table.triggers_of(&broker.uid).values() {
            found.extend(survey.trigger(&trigger.uid).map(|delivery| Observed {
                key: Key::trigger(&trigger.namespace, &trigger.name),
                uid: trigger.uid.clone(),
                condition: delivery.condition(),
                delivery: Some(delivery),
            }));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use switchyard_resources::{Conditions, DeliveryState, READY};

    use super::*;

    #[test]
    fn figures_that_the_crd_prunes_are_not_written_again() {
        let live = |state| {
            let delivery = DeliveryStatus { state, backlog: 7, ..DeliveryStatus::default() };
            let (key, condition) = (Key::trigger("shop", "billing"), delivery.condition());
            Observed { key, uid: "t".into(), condition, delivery: Some(delivery) }
        };
        let (flowing, failing) = (live(DeliveryState::Flowing), live(DeliveryState::Failing));
        let conditions = Conditions(vec![flowing.condition.clone(), Condition::ok(READY)]);
        let pruned = Status { conditions, delivery: None };
        assert_eq!(flowing.difference(&pruned), None);
        assert_eq!(failing.difference(&pruned), Some(Difference::State));
        let kept = Status { delivery: Some(DeliveryStatus::default()), ..pruned };
        assert_eq!(flowing.difference(&kept), Some(Difference::Figures));
    }
}
