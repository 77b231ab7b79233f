//! Removing what a deleted Broker leaves behind: first its routes, then its logs.

use std::collections::HashMap;
use std::sync::Arc;

use switchyard_model::{Change, Placement, Uid};
use tokio::sync::Mutex;

use super::Reconciler;
use super::broker::BrokerState;
use super::resources::{Claim, Holder};
use crate::key::{Key, text};

/// A Broker whose logs go once the revision that removes its route is stored.
pub(super) struct Retired {
    uid: Uid,
    claim: Claim,
    turn: Arc<Mutex<()>>,
}

impl Reconciler {
    /// Takes on the routes and claims of earlier leaders, and parts with the Brokers that are gone.
    pub(super) fn inherit_brokers(&mut self) {
        let mut inherited = HashMap::new();
        for (uid, route) in self.table.brokers() {
            inherited.insert(uid.clone(), (Key::broker(&route.namespace, &route.name), None));
            if route.external {
                self.topic_holders.insert(route.log.clone(), uid.clone());
            }
        }
        let claims = self.resources.inherited_claims().into_iter();
        for (uid, claim) in claims.filter(|(_, claim)| claim.holder == Holder::Broker) {
            if let Some(topic) = &claim.external {
                self.topic_holders.entry(topic.clone()).or_insert(uid.clone());
            }
            inherited.insert(uid, (Key::broker(&claim.namespace, &claim.name), Some(claim)));
        }
        for (uid, (key, claim)) in inherited {
            let stored = self.read(&key).ok().flatten();
            let broker = BrokerState::new(uid, claim);
            if stored.is_some_and(|stored| text(&stored, "/metadata/uid") == &*broker.uid) {
                self.brokers.insert(key, broker);
            } else {
                self.part_with_broker(&key, broker);
            }
        }
    }

    pub(super) fn retire(&mut self, broker: BrokerState) {
        let BrokerState { uid, log, .. } = broker;
        for trigger in self.table.triggers_of(&uid).keys() {
            self.stage(Change::DeleteTrigger(trigger.clone()));
        }
        let route = self.table.brokers().get(&uid).cloned();
        if route.is_some() {
            self.stage(Change::DeleteBroker(uid.clone()));
        }
        if let Some(mut claim) = log.claim {
            // The claim still has the login that last worked, since the Secret often goes first.
            let is_revoked = |it: &Arc<Placement>| it.access.credentials.is_revoked();
            if let Some(route) = route.filter(|it| !it.cluster.as_ref().is_some_and(is_revoked)) {
                claim.cluster.clone_from(&route.cluster);
            }
            claim.external.take_if(|topic| self.topic_holders.get(topic) != Some(&uid));
            self.retired.push(Retired { uid, claim, turn: log.turn });
        }
    }

    pub(super) fn sweep_retired(&mut self) {
        for Retired { uid, claim, turn } in self.retired.drain(..) {
            self.running.spawn(self.jobs.clone().first_sweep(uid, claim, turn));
        }
    }

    pub(super) fn release_topic(&mut self, topic: &str, holder: &Uid) {
        if self.topic_holders.get(topic) == Some(holder) {
            self.topic_holders.remove(topic);
            self.queue.push_dependents_of(&topic_key(topic));
        }
    }
}

/// Stands for an external topic among a Broker's dependencies.
pub(super) fn topic_key(topic: &str) -> Key {
    Key::new("", "", "", topic)
}
