//! Which quotas apply to an object, and whether it fits. One that has a route keeps it.

use std::sync::Arc;

use serde::Deserialize;
use switchyard_model::{Allowances, BrokerRoute, Change, Rule, SinkRoute, TriggerRoute, Uid};
use switchyard_resources::{ObjectMeta, Quota, Trigger};

use super::quota_accounts::{Account, Counted};
use super::status::{Problem, Verdict};
use super::{Found, Reconciler, core_reference};
use crate::error::describe;
use crate::filters::cost_of;
use crate::key::Key;

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

/// An account, its limit if it has one, and how much of it an object wants.
type Demand = (Account, Option<u64>, u64);

impl Reconciler {
    /// Counts a Broker, a sink or a source against its namespace.
    pub(super) fn admit(&mut self, key: &Key, uid: &str, dependencies: &mut Vec<Key>) -> Verdict {
        let is_running =
            self.table.sinks().contains_key(uid) || self.table.kafka_sources().contains_key(uid);
        let quota = match self.namespace_quota(key.namespace(), dependencies) {
            // A slip in the Namespace stops nothing. Brokers show it, and work on when not Ready.
            Err(_) if is_running => return Ok(()),
            quota => quota?,
        };
        let (counted, limit) = if key.is_broker() {
            (Counted::Brokers, quota.brokers)
        } else if key.is_kafka_sink() {
            (Counted::Sinks, quota.sinks)
        } else {
            (Counted::Sources, quota.sources)
        };
        let account = Account { owner: self.namespace_key(key.namespace()), counted };
        self.take(key, uid, vec![(account, limit, 1)], dependencies)
    }

    /// The limits on the events of a Broker or a sink that has been admitted.
    pub(super) fn allowances(&self, key: &Key, metadata: &ObjectMeta) -> Option<Arc<Allowances>> {
        let Ok(mut namespace) = self.namespace_quota(key.namespace(), &mut Vec::new()) else {
            let uid = metadata.uid.as_str();
            let of_broker = self.table.brokers().get(uid).map(|route| &route.quota);
            return of_broker.or(self.table.sinks().get(uid).map(|route| &route.quota))?.clone();
        };
        let mut own = if key.is_broker() { self.broker_quota(metadata) } else { Quota::default() };
        if self.config.kafka_bootstrap.is_some() || !key.is_broker() {
            (namespace.stored_bytes, own.stored_bytes) = (None, None);
        }
        Allowances::of(namespace, own)
    }

    /// The rates that a Trigger's replies count against, if its Broker is in another namespace.
    pub(super) fn guest_quota(&self, key: &Key, trigger: &Trigger) -> Option<Arc<Allowances>> {
        if !trigger.is_guest() {
            return None;
        }
        match self.namespace_quota(key.namespace(), &mut Vec::new()) {
            Ok(quota) => Allowances::of(Quota { stored_bytes: None, ..quota }, Quota::default()),
            Err(_) => self.table.triggers().get(trigger.metadata.uid.as_str())?.guest_quota.clone(),
        }
    }

    /// Follows the reconciling of any object. One that is broken keeps its last route, which must
    /// get new quotas all the same, or breaking it would be a way to keep the old ones.
    pub(super) fn settle_quotas(
        &mut self,
        key: &Key,
        json: Option<&[u8]>,
        dependencies: &mut Vec<Key>,
    ) {
        let Some(json) = json else { return self.release_quotas(key) };
        if !(key.is_broker() || key.is_kafka_sink()) {
            return;
        }
        let Ok(Object { metadata }) = serde_json::from_slice(json) else { return };
        if self.namespace_object(key.namespace(), dependencies).is_err() {
            return;
        }
        let (uid, quota) = (metadata.uid.as_str(), self.allowances(key, &metadata));
        if let Some(route) = self.table.brokers().get(uid).filter(|it| it.quota != quota) {
            self.stage(Change::PutBroker(Arc::new(BrokerRoute { quota, ..(**route).clone() })));
        } else if let Some(route) = self.table.sinks().get(uid).filter(|it| it.quota != quota) {
            self.stage(Change::PutSink(Arc::new(SinkRoute { quota, ..(**route).clone() })));
        }
    }

    /// Counts a Trigger against its own namespace, and against its Broker's quota if it has one.
    pub(super) fn admit_trigger(
        &mut self,
        key: &Key,
        trigger: &Trigger,
        rule: &Rule,
        is_welcome: bool,
        dependencies: &mut Vec<Key>,
    ) -> Verdict {
        let uid = trigger.metadata.uid.as_str();
        let namespace = match self.namespace_quota(key.namespace(), dependencies) {
            Ok(quota) => quota,
            Err(problem) => {
                let in_force = self.table.triggers().get(uid).and_then(|it| it.rules.last());
                let is_unchanged = in_force.is_some_and(|it| {
                    (&it.rule.attributes, &it.rule.filters) == (&rule.attributes, &rule.filters)
                });
                return if is_unchanged { Ok(()) } else { Err(problem) };
            }
        };
        let broker = Key::broker(trigger.broker().0, trigger.broker().1);
        let of_broker = self.brokers.get(&broker).and_then(|it| Some(it.view.as_ref()?.quota));
        let mut owners = vec![(self.namespace_key(key.namespace()), namespace, 1)];
        // A guest that is put out must not go on filling its host's quota.
        owners.extend(of_broker.map(|quota| (broker, quota, u64::from(is_welcome))));
        let is_priced = owners.iter().any(|(_, quota, _)| quota.filter_cost.is_some());
        let price = if is_priced { cost_of(rule) } else { 0 };
        let demands = owners.into_iter().flat_map(|(owner, quota, count)| {
            let account = |counted| Account { owner: owner.clone(), counted };
            [
                (account(Counted::Triggers), quota.triggers, count),
                (account(Counted::FilterCost), quota.filter_cost, count * price),
            ]
        });
        self.take(key, uid, demands.collect(), dependencies)
    }

    /// A tenant writes its Brokers, so their annotations can only lower what the operator set.
    pub(super) fn broker_quota(&self, metadata: &ObjectMeta) -> Quota {
        Quota::of_broker(metadata).within(self.config.quotas.broker)
    }

    /// Gives back what a deleted object held.
    fn release_quotas(&mut self, key: &Key) {
        self.quota_accounts.release(key, None);
        if key.is_broker() {
            self.quota_accounts.close_those_of(key);
        }
        self.wake_those_without_room();
    }

    /// Only an operator writes a Namespace, so its annotations replace the defaults. If the
    /// controller may not read Namespaces, its watch says so and the defaults apply.
    fn namespace_quota(&self, name: &str, dependencies: &mut Vec<Key>) -> Verdict<Quota> {
        let json = self.namespace_object(name, dependencies).ok().flatten();
        let namespace = json.and_then(|json| serde_json::from_slice::<Object>(&json).ok());
        let own = namespace.map(|it| Quota::of_namespace(&it.metadata)).transpose();
        let own = own.map_err(|errors| {
            Problem::new("InvalidQuota", format!("Namespace {name}: {}", describe(&errors)))
        })?;
        Ok(own.unwrap_or_default().or(self.config.quotas.namespace))
    }

    fn namespace_object(&self, name: &str, dependencies: &mut Vec<Key>) -> Found {
        let key = self.namespace_key(name);
        let found = self.resources.referred(&core_reference("Namespace", None, name), &key);
        dependencies.push(key);
        found
    }

    /// On Kubernetes, what an object names is known under that object's namespace.
    fn namespace_key(&self, name: &str) -> Key {
        Key::new("", "namespaces", if self.config.kubernetes.is_some() { name } else { "" }, name)
    }

    /// Takes all that is demanded, or nothing.
    fn take(
        &mut self,
        key: &Key,
        uid: &str,
        demands: Vec<Demand>,
        dependencies: &mut Vec<Key>,
    ) -> Verdict {
        for (account, limit, _) in &demands {
            if limit.is_none() {
                self.quota_accounts.close(account);
            } else if !self.quota_accounts.is_open(account) {
                let routed = self.routed_in(account);
                self.quota_accounts.open(account, routed);
            }
        }
        self.quota_accounts.release(key, Some(uid));
        let refusal = demands.iter().find_map(|(account, limit, want)| {
            let limit =
                limit.filter(|&limit| !self.quota_accounts.fits(account, key, *want, limit))?;
            dependencies.push(account.room_key());
            Some(exceeded(account, limit, *want))
        });
        if refusal.is_none() {
            demands
                .iter()
                .for_each(|(account, _, want)| self.quota_accounts.hold(account, key, uid, *want));
        }
        self.wake_those_without_room();
        refusal.map_or(Ok(()), Err)
    }

    fn wake_those_without_room(&mut self) {
        for account in self.quota_accounts.take_freed() {
            self.queue.push_dependents_of(&account.room_key());
        }
    }

    /// What the routes hold of an account that is being opened.
    fn routed_in(&self, Account { owner, counted }: &Account) -> Vec<(Key, Uid, u64)> {
        let (table, name) = (&self.table, owner.name());
        let triggers = |amount: fn(&TriggerRoute) -> u64| {
            let routes = match self.brokers.get(owner) {
                Some(broker) => table.triggers_of(&broker.uid),
                None => table.triggers().clone(),
            };
            let is_in = |it: &&Arc<TriggerRoute>| {
                !it.deleted && it.missing.is_none() && (owner.is_broker() || it.namespace == name)
            };
            (routes.values().filter(is_in))
                .map(|it| (Key::trigger(&it.namespace, &it.name), it.uid.clone(), amount(it)))
                .collect()
        };
        match counted {
            Counted::Triggers => triggers(|_| 1),
            Counted::FilterCost => {
                triggers(|it| it.rules.last().map_or(0, |last| cost_of(&last.rule)))
            }
            Counted::Brokers => (table.brokers().values())
                .filter(|it| it.namespace == name && it.missing.is_none())
                .map(|it| (Key::broker(name, &it.name), it.uid.clone(), 1))
                .collect(),
            Counted::Sinks => (table.sinks().values().filter(|it| it.namespace == name))
                .map(|it| (Key::kafka_sink(name, &it.name), it.uid.clone(), 1))
                .collect(),
            Counted::Sources => (table.kafka_sources().values().filter(|it| it.namespace == name))
                .map(|it| (Key::kafka_source(name, &it.name), it.uid.clone(), 1))
                .collect(),
        }
    }
}

/// It leaves out what others hold, or each change to that would rewrite every waiting status.
fn exceeded(Account { owner, counted }: &Account, limit: u64, want: u64) -> Problem {
    let whose = if owner.is_broker() { "Broker" } else { "namespace" };
    let (what, annotation) = match counted {
        Counted::Brokers => ("another Broker".into(), "max-brokers"),
        Counted::Triggers => ("another Trigger".into(), "max-triggers"),
        Counted::Sinks => ("another KafkaSink".into(), "max-sinks"),
        Counted::Sources => ("another KafkaSource".into(), "max-sources"),
        Counted::FilterCost => (format!("filters that cost {want}"), "max-filter-cost"),
    };
    let message =
        format!("{whose} {} has no room for {what}: its {annotation} is {limit}", owner.name());
    Problem::new("QuotaExceeded", message)
}
