//! A Trigger counts against its own namespace and against its Broker.

use std::sync::Arc;

use switchyard_model::{Allowances, RoutingTable, Rule, TriggerRoute, Uid};
use switchyard_resources::{Quota, Trigger};

use super::{Triggers, key_of};
use crate::key::Key;
use crate::kinds::broker::Brokers;
use crate::runtime::{Lookup, Verdict};
use crate::shared::context::Context;
use crate::shared::filters::cost_of;
use crate::shared::quotas::{Account, Counted, Demand, namespace_key, namespace_quota};

pub(super) fn admit_trigger(
    cx: &mut Context<Triggers>,
    key: &Key,
    trigger: &Trigger,
    rule: &Rule,
    is_welcome: bool,
) -> Verdict {
    let uid = trigger.metadata.uid.as_str();
    let namespace = match namespace_quota(cx, key.namespace()) {
        Ok(quota) => quota,
        Err(problem) => {
            let in_force = cx.table.triggers().get(uid).and_then(|it| it.rules.last());
            let is_unchanged = in_force.is_some_and(|it| {
                (&it.rule.attributes, &it.rule.filters) == (&rule.attributes, &rule.filters)
            });
            return if is_unchanged { Ok(()) } else { Err(problem) };
        }
    };
    let broker = Key::broker(trigger.broker().0, trigger.broker().1);
    let brokers = cx.reads;
    let of_broker = brokers.view(&broker).map(|view| view.quota);
    let mut owners = vec![(namespace_key(cx, key.namespace()), namespace, 1)];
    // A guest that is put out must not go on filling its host's quota.
    owners.extend(of_broker.map(|quota| (broker, quota, u64::from(is_welcome))));
    let is_priced = owners.iter().any(|(_, quota, _)| quota.filter_cost.is_some());
    let price = if is_priced { cost_of(rule) } else { 0 };
    let demands = owners.into_iter().flat_map(|(owner, quota, count)| {
        [
            Demand::new(owner.clone(), &quota, Counted::Triggers, count),
            Demand::new(owner, &quota, Counted::FilterCost, count * price),
        ]
    });
    cx.take_quota(key, uid, demands.collect(), |table, account| held(table, brokers, account))
}

/// What the routes hold of an account that is being opened.
fn held(table: &RoutingTable, brokers: &Brokers, account: &Account) -> Vec<(Key, Uid, u64)> {
    let (routes, namespace) = match brokers.uid_at(&account.owner) {
        Some(broker) => (table.triggers_of(broker), None),
        None => (table.triggers().clone(), Some(account.owner.name())),
    };
    let amount = |route: &TriggerRoute| match account.counted {
        Counted::FilterCost => route.rules.last().map_or(0, |last| cost_of(&last.rule)),
        _ => 1,
    };
    let present = routes.values().filter(|it| !it.deleted && it.missing.is_none());
    let inside = present.filter(|it| namespace.is_none_or(|name| it.namespace == name));
    inside.map(|it| (key_of(it), it.uid.clone(), amount(it))).collect()
}

/// The rates that a Trigger's replies count against, if its Broker is in another namespace.
pub(super) fn guest_quota(cx: &Lookup, key: &Key, trigger: &Trigger) -> Option<Arc<Allowances>> {
    if !trigger.is_guest() {
        return None;
    }
    match namespace_quota(cx, key.namespace()) {
        Ok(quota) => Allowances::of(Quota { stored_bytes: None, ..quota }, Quota::default()),
        Err(_) => cx.table.triggers().get(trigger.metadata.uid.as_str())?.guest_quota.clone(),
    }
}
