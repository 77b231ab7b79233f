//! A request for a replay or a skip, and how it gets into the Triggers' routes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    Change, LeaderEpoch, Move, MoveKind, Offset, Revision, RoutingTable, TriggerRoute, Uid,
    may_be_same_log,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveRequest {
    pub broker: Uid,
    pub incarnation: String,
    /// `None` for all the Triggers of the Broker's own namespace.
    pub trigger: Option<Uid>,
    /// The table that the asker saw. Triggers that are newer are left alone.
    pub as_of: Revision,
    /// Every partition's checkpoint had this revision, so routes can drop the moves up to it.
    pub applied: Revision,
    pub kind: MoveKind,
    pub offsets: Vec<Range<Offset>>,
    /// As in a [`RuleVersion`](crate::RuleVersion).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub epochs: Vec<LeaderEpoch>,
}

impl MoveRequest {
    /// What adds it to the routes that lack it. A route always keeps its last move, so a request
    /// that is read twice changes nothing the second time.
    pub fn changes(&self, number: u64, revision: Revision, table: &RoutingTable) -> Vec<Change> {
        let broker = table.brokers().get(&self.broker);
        let Some(broker) = broker.filter(|it| may_be_same_log(&it.incarnation, &self.incarnation))
        else {
            return Vec::new();
        };
        let is_meant = |route: &TriggerRoute| match &self.trigger {
            Some(uid) => *uid == route.uid,
            None => route.namespace == broker.namespace,
        };
        // A journal that has lost entries gives out numbers again, but the asker's table still tells.
        let is_older = |last: &Move| last.number < number || last.revision <= self.as_of;
        let lacks_it = |route: &TriggerRoute| {
            route.rules.first().is_some_and(|first| first.revision <= self.as_of)
                && route.moves.last().is_none_or(is_older)
        };
        let (offsets, epochs) = (self.offsets.clone().into(), self.epochs.clone().into());
        let added = Move { number, revision, kind: self.kind, offsets, epochs };
        let triggers = table.triggers_of(&self.broker);
        let routes = triggers.values().filter(|it| !it.deleted && is_meant(it) && lacks_it(it));
        let moved = routes.map(|route| {
            let mut route = TriggerRoute::clone(route);
            route.moves.retain(|earlier| earlier.revision > self.applied);
            route.moves.push(added.clone());
            Change::PutTrigger(route.into())
        });
        moved.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BrokerRoute, RuleVersion};

    #[test]
    fn a_request_reaches_the_triggers_that_it_was_meant_for_once() {
        let mut table = RoutingTable::default();
        let broker = BrokerRoute {
            namespace: "own".into(),
            incarnation: "one".into(),
            ..BrokerRoute::default()
        };
        table.apply(Change::PutBroker(broker.into()));
        for (uid, namespace, revision) in [("old", "own", 1), ("new", "own", 9), ("g", "guest", 1)]
        {
            let rules = vec![RuleVersion { revision, ..RuleVersion::default() }];
            let (uid, namespace) = (uid.into(), namespace.into());
            let route = TriggerRoute { uid, namespace, rules, ..TriggerRoute::default() };
            table.apply(Change::PutTrigger(route.into()));
        }
        let request = MoveRequest {
            broker: Uid::default(),
            incarnation: "one".into(),
            trigger: None,
            as_of: 5,
            applied: 10,
            kind: MoveKind::Skip,
            offsets: vec![0..7, 0..9],
            epochs: vec![2, 0],
        };
        for (number, revision) in [(1, 10), (2, 11), (1, 12), (2, 12), (3, 12)] {
            request.changes(number, revision, &table).into_iter().for_each(|it| table.apply(it));
        }
        let moves = |uid: &str| {
            Vec::from_iter(table.triggers()[uid].moves.iter().map(|it| (it.number, it.revision)))
        };
        assert_eq!(moves("old"), [(2, 11), (3, 12)]);
        assert_eq!((moves("new"), moves("g")), (vec![], vec![]));
        let for_another_log = MoveRequest { incarnation: "other".into(), ..request };
        assert_eq!(for_another_log.changes(4, 13, &table), []);
        let before_it_had_an_id = MoveRequest { incarnation: "0-0".into(), ..for_another_log };
        assert_eq!(before_it_had_an_id.changes(4, 13, &table).len(), 1);
    }
}
