//! The immutable routing table. Copies share structure, so a change costs its own size.

use std::sync::Arc;

use imbl::{HashMap, OrdMap};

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
    triggers_by_broker: OrdMap<Uid, Triggers>,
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
        self.triggers_by_broker.get(broker).cloned().unwrap_or_default()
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
                self.triggers_by_broker
                    .entry(trigger.broker.clone())
                    .or_default()
                    .insert(trigger.uid.clone(), trigger.clone());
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
        siblings.remove(uid);
        if siblings.is_empty() {
            self.triggers_by_broker.remove(&trigger.broker);
        }
    }
}
