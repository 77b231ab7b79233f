//! Removing a deleted Trigger's route. If it may have claimed events, its rules stay until every
//! partition has passed them, or a Trigger that is behind would get what this one had taken.

use std::sync::Arc;
use std::time::Duration;

use switchyard_model::{Change, Rule, RuleVersion, TriggerRoute, Uid};

use super::Reconciler;
use super::selection::nothing;
use super::start::Start;
use crate::key::Key;

/// Long enough for a dispatcher that is not behind to have said so.
const FIRST_PRUNING: Duration = Duration::from_secs(5);

impl Reconciler {
    pub(super) fn unroute(&mut self, uid: Uid) {
        let Some(route) = self.table.triggers().get(&uid) else { return };
        let has_fallback = self.table.has_fallback(&route.broker);
        let may_claim = |Rule { claim, matches_nothing, .. }: &Rule| {
            !matches_nothing && (claim.route.is_some() || (has_fallback && !claim.fallback))
        };
        if !route.rules.iter().any(|version| may_claim(&version.rule)) {
            return self.stage(Change::DeleteTrigger(uid));
        }
        let remains =
            TriggerRoute { delivery: None, deleted: true, missing: None, ..(**route).clone() };
        self.ask_for_end(&remains);
        self.stage(Change::PutTrigger(Arc::new(remains)));
    }

    /// Asks for the offsets at which a deleted or missing Trigger stops claiming, unless it has them.
    pub(super) fn ask_for_end(&mut self, route: &TriggerRoute) {
        let Some(broker) = self.table.brokers().get(&route.broker) else { return };
        let key = Key::broker(&broker.namespace, &broker.name);
        if let Some(broker) = self.brokers.get_mut(&key)
            && awaits_end(route)
        {
            broker.log.ending.push(route.uid.clone());
            self.to_visit.insert(key);
        }
    }

    pub(super) fn end_claims(&mut self, broker: &Key, deleted: &[Uid], start: &Start) {
        let revision = self.revisions.next_revision();
        for uid in deleted {
            let Some(route) = self.table.triggers().get(uid).filter(|it| awaits_end(it)) else {
                continue;
            };
            let mut route = TriggerRoute::clone(route);
            let (from, epochs) = (start.ends.clone(), start.epochs.clone());
            route.rules.push(RuleVersion { revision, from, epochs, rule: nothing() });
            self.stage(Change::PutTrigger(Arc::new(route)));
        }
        if !deleted.is_empty() {
            self.visit_within(broker, FIRST_PRUNING);
        }
    }
}

fn awaits_end(route: &TriggerRoute) -> bool {
    (route.deleted || route.missing.is_some())
        && route.rules.last().is_some_and(|last| !last.rule.matches_nothing)
}
