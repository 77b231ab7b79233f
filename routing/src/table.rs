//! The immutable routing table. Copies share structure, so a change costs its own size.

use std::sync::Arc;

use imbl::{HashMap, OrdMap};

use crate::sources::Sources;
use crate::{BrokerRoute, Revision, TriggerRoute, Uid};

/// One entry of a revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    PutBroker(Arc<BrokerRoute>),
    PutTrigger(Arc<TriggerRoute>),
    /// Its Triggers are deleted by changes of their own.
    DeleteBroker(Uid),
    DeleteTrigger(Uid),
}

pub type Triggers = OrdMap<Uid, Arc<TriggerRoute>>;

#[derive(Clone, Debug, Default)]
pub struct RoutingTable {
    pub revision: Revision,
    brokers: OrdMap<Uid, Arc<BrokerRoute>>,
    brokers_by_namespace: HashMap<String, HashMap<String, Arc<BrokerRoute>>>,
    triggers: Triggers,
    triggers_by_broker: OrdMap<Uid, Siblings>,
}

/// One Broker's Triggers, and what is known of them together.
#[derive(Clone, Debug, Default)]
struct Siblings {
    triggers: Triggers,
    sources: Sources,
    fallbacks: usize,
}

fn is_brokers_fallback(trigger: &TriggerRoute) -> bool {
    let mut claims = trigger.rules.iter().map(|version| &version.rule.claim);
    !trigger.deleted && claims.any(|claim| claim.fallback && claim.route.is_none())
}

impl RoutingTable {
    pub fn brokers(&self) -> &OrdMap<Uid, Arc<BrokerRoute>> {
        &self.brokers
    }

    pub fn broker_named(&self, namespace: &str, name: &str) -> Option<&Arc<BrokerRoute>> {
        self.brokers_by_namespace.get(namespace)?.get(name)
    }

    pub fn triggers(&self) -> &Triggers {
        &self.triggers
    }

    pub fn triggers_of(&self, broker: &str) -> Triggers {
        self.triggers_by_broker.get(broker).map(|it| it.triggers.clone()).unwrap_or_default()
    }

    /// The object that lists `source`, among those that the Broker's selectors name. Of several,
    /// those whose Triggers deliver come first, and then the lowest UID.
    pub fn source_id(&self, broker: &str, source: &str) -> Option<&Uid> {
        self.sources_of(broker)?.id_of(source)
    }

    pub(crate) fn sources_of(&self, broker: &str) -> Option<&Sources> {
        self.triggers_by_broker.get(broker).map(|it| &it.sources).filter(|it| !it.is_empty())
    }

    /// Whether a Trigger of the Broker is, in any of its versions, a fallback outside a route.
    pub fn has_fallback(&self, broker: &str) -> bool {
        self.triggers_by_broker.get(broker).is_some_and(|siblings| siblings.fallbacks > 0)
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::PutBroker(broker) => {
                self.brokers_by_namespace
                    .entry(broker.namespace.clone())
                    .or_default()
                    .insert(broker.name.clone(), broker.clone());
                self.brokers.insert(broker.uid.clone(), broker);
            }
            Change::PutTrigger(trigger) => {
                // It moves when its Broker is made anew.
                self.remove_trigger(&trigger.uid);
                let siblings = self.triggers_by_broker.entry(trigger.broker.clone()).or_default();
                siblings.triggers.insert(trigger.uid.clone(), trigger.clone());
                siblings.sources.add(&trigger);
                siblings.fallbacks += usize::from(is_brokers_fallback(&trigger));
                self.triggers.insert(trigger.uid.clone(), trigger);
            }
            Change::DeleteBroker(uid) => self.remove_broker(&uid),
            Change::DeleteTrigger(uid) => self.remove_trigger(&uid),
        }
    }

    fn remove_broker(&mut self, uid: &Uid) {
        let Some(broker) = self.brokers.remove(uid) else { return };
        let Some(names) = self.brokers_by_namespace.get_mut(&broker.namespace) else { return };
        // A namesake may already have taken the name.
        if names.get(&broker.name).is_some_and(|named| named.uid == *uid) {
            names.remove(&broker.name);
        }
        if names.is_empty() {
            self.brokers_by_namespace.remove(&broker.namespace);
        }
    }

    fn remove_trigger(&mut self, uid: &Uid) {
        let Some(trigger) = self.triggers.remove(uid) else { return };
        let Some(siblings) = self.triggers_by_broker.get_mut(&trigger.broker) else { return };
        siblings.triggers.remove(uid);
        siblings.sources.remove(&trigger);
        siblings.fallbacks -= usize::from(is_brokers_fallback(&trigger));
        if siblings.triggers.is_empty() {
            self.triggers_by_broker.remove(&trigger.broker);
        }
    }
}
