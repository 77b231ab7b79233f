//! Triggers that have gone. One that is missing keeps its cursor. If a deleted one may have claimed
//! events, its rules stay until every partition has passed them, or a Trigger that is behind would
//! get what this one had taken.

use std::time::Duration;

use switchyard_model::{Rule, RuleVersion, TriggerRoute, Uid, unix_now};

use super::Triggers;
use super::selection::nothing;
use super::subscription::reconcile_within;
use crate::key::Key;
use crate::kinds::broker::{LogOffsets, LogRequest};
use crate::runtime::Lookup;
use crate::shared::context::Context;

/// Long enough for a dispatcher that is not behind to have said so.
const FIRST_PRUNING: Duration = Duration::from_secs(5);

impl Triggers {
    /// Sees to the route at `key`, whose Trigger is missing or deleted.
    pub(super) fn part_with(&mut self, cx: &mut Context<Self>, key: &Key) {
        self.edits.take(key);
        cx.set_timer(key, None);
        let Some(uid) = self.routed.get(key).cloned() else { return };
        if !self.keep_missing(cx, key, &uid) {
            self.forget(cx, key, &uid);
        }
    }

    fn forget(&mut self, cx: &mut Context<Self>, key: &Key, uid: &Uid) {
        self.routed.remove(key);
        cx.give_up(uid);
        cx.inventory().remove(key, uid);
        self.unroute(cx, uid);
    }

    /// Notes which Trigger is at `key`. It may have been missing, or take the place of one that is.
    pub(super) fn welcome(&mut self, cx: &mut Context<Self>, key: &Key, present: &str) {
        let Some(uid) = &self.routed.get(key).cloned() else { return };
        if **uid != *present {
            return self.forget(cx, key, uid);
        }
        cx.inventory().restore(key, uid);
        if cx.route(uid).is_some_and(|route| route.missing.is_some()) {
            cx.update(uid, |route| route.missing = None);
        }
    }

    /// Holds the cursor of a Trigger that is missing, and returns whether it is. It stops matching,
    /// or it would keep events from its route and from a fallback. When it returns, its filter
    /// covers the time between.
    fn keep_missing(&mut self, cx: &mut Context<Self>, key: &Key, uid: &Uid) -> bool {
        let Some(route) = cx.table.triggers().get(uid).cloned() else { return false };
        let Some(mut missing) = cx.missing(key, uid) else { return false };
        let has_broker =
            cx.table.brokers().get(&route.broker).is_some_and(|it| it.missing.is_none());
        // A Trigger has no finalizer, so it may well have been deleted while no controller led.
        if missing.until.is_none() && has_broker {
            let (now, stated) = (unix_now(), route.missing.and_then(|it| it.until));
            let until = stated.unwrap_or(now + cx.config.keep_missing.as_secs());
            if until <= now && cx.give_up(uid) {
                return false;
            }
            missing.until = Some(until);
            reconcile_within(cx, key, Duration::from_secs(until.saturating_sub(now)));
        }
        let kept = TriggerRoute { delivery: None, missing: Some(missing), ..(*route).clone() };
        self.ask_for_end(cx, &kept);
        cx.put(kept);
        cx.inventory().add(key, uid, missing);
        true
    }

    fn unroute(&mut self, cx: &mut Context<Self>, uid: &Uid) {
        let Some(route) = cx.table.triggers().get(uid) else { return };
        let has_fallback = cx.table.has_fallback(&route.broker);
        let may_claim = |Rule { claim, matches_nothing, .. }: &Rule| {
            !matches_nothing && (claim.route.is_some() || (has_fallback && !claim.fallback))
        };
        if !route.rules.iter().any(|version| may_claim(&version.rule)) {
            return cx.delete(uid);
        }
        let remains =
            TriggerRoute { delivery: None, deleted: true, missing: None, ..(**route).clone() };
        self.ask_for_end(cx, &remains);
        cx.put(remains);
    }

    /// Asks for the offsets at which a deleted or missing Trigger stops claiming, unless it has them.
    pub(super) fn ask_for_end(&mut self, cx: &Lookup, route: &TriggerRoute) {
        if let Some(broker) = cx.table.brokers().get(&route.broker).filter(|_| awaits_end(route)) {
            let broker = Key::broker(&broker.namespace, &broker.name);
            self.requests.push((broker, LogRequest::Ends(route.uid.clone())));
        }
    }

    pub(super) fn end_claims(
        &mut self,
        cx: &mut Context<Self>,
        broker: &Key,
        deleted: &[Uid],
        offsets: &LogOffsets,
    ) {
        let revision = cx.next_revision();
        for uid in deleted {
            let Some(route) = cx.table.triggers().get(uid).filter(|it| awaits_end(it)) else {
                continue;
            };
            let mut route = TriggerRoute::clone(route);
            let (from, epochs) = (offsets.ends.clone(), offsets.epochs.clone());
            route.rules.push(RuleVersion { revision, from, epochs, rule: nothing() });
            cx.put(route);
        }
        if !deleted.is_empty() {
            self.requests.push((broker.clone(), LogRequest::CheckWithin(FIRST_PRUNING)));
        }
    }
}

fn awaits_end(route: &TriggerRoute) -> bool {
    (route.deleted || route.missing.is_some())
        && route.rules.last().is_some_and(|last| !last.rule.matches_nothing)
}
