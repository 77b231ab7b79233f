//! Objects that cannot be reconciled as they stand. Only Kubernetes has them: the standalone
//! store serves every class and admits nothing invalid.

use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use switchyard_model::{Change, TriggerRoute};
use switchyard_resources::{Broker, BrokerStatus, KafkaSink, KafkaSource, Trigger, TriggerStatus};

use super::Reconciler;
use super::resources::Standing;
use super::status::{Problem, condition};
use crate::key::Key;

impl Reconciler {
    /// Reconciles an object if it can be, and otherwise holds its delivery and keeps its backlog.
    pub(super) fn reconcile(
        &mut self,
        key: &Key,
        dependencies: &mut Vec<Key>,
    ) -> serde_json::Result<()> {
        let (standing, json) = self.resources.standing(key);
        let is_unknown = matches!(standing, Standing::Foreign);
        if key.is_broker() {
            self.attend_to_broker(key, standing, parse(json.as_deref())?, dependencies);
        } else if key.is_trigger() {
            self.attend_to_trigger(key, standing, parse(json.as_deref())?, dependencies);
        } else if key.is_event_policy() {
            self.reconcile_policy(key, standing, parse(json.as_deref())?, dependencies);
        } else {
            self.attend_to_end(key, standing, json.as_deref(), dependencies)?;
        }
        if json.is_some() || !is_unknown {
            self.settle_quotas(key, json.as_deref(), dependencies);
        }
        Ok(())
    }

    fn attend_to_end(
        &mut self,
        key: &Key,
        standing: Standing,
        json: Option<&[u8]>,
        dependencies: &mut Vec<Key>,
    ) -> serde_json::Result<()> {
        let valid = match standing {
            Standing::Loading => return Ok(()),
            Standing::Foreign => {
                self.leave_end(key);
                return Ok(());
            }
            Standing::Invalid(errors) => Err(Problem::invalid_spec(errors)),
            Standing::Served { .. } | Standing::BrokerInvalid(_) => Ok(()),
        };
        if key.is_kafka_sink() {
            let sink: Option<KafkaSink> = parse(json)?;
            self.track_end(key, sink.as_ref().map(|it| it.metadata.uid.as_str()));
            if let Some(sink) = sink {
                let valid = valid.and_then(|()| self.admit(key, &sink.metadata.uid, dependencies));
                self.reconcile_sink(key, &sink, valid, dependencies);
            }
        } else {
            let source: Option<KafkaSource> = parse(json)?;
            self.track_end(key, source.as_ref().map(|it| it.metadata.uid.as_str()));
            self.track_sender(key, source.as_ref().map(|it| it.metadata.uid.as_str()));
            if let Some(source) = source {
                let valid =
                    valid.and_then(|()| self.admit(key, &source.metadata.uid, dependencies));
                self.reconcile_source(key, &source, valid, dependencies);
            }
        }
        Ok(())
    }

    fn attend_to_broker(
        &mut self,
        key: &Key,
        standing: Standing,
        broker: Option<Broker>,
        dependencies: &mut Vec<Key>,
    ) {
        let broker = match (&standing, broker) {
            (Standing::Served { .. }, broker) | (_, broker @ None) => {
                return self.reconcile_broker(key, broker, dependencies);
            }
            (_, Some(broker)) => broker,
        };
        if self.brokers.get(key).is_some_and(|state| *state.uid != broker.metadata.uid) {
            self.reconcile_broker(key, None, dependencies);
        }
        if let Some(state) = self.brokers.get_mut(key) {
            state.view = None;
        }
        let shown = &broker.status.policies;
        let applied = self.apply_policies(key, &broker.metadata, shown, dependencies);
        match standing {
            Standing::Foreign => self.disown(key),
            Standing::Invalid(errors) => {
                let observed_generation = broker.metadata.generation;
                let mut status = BrokerStatus { observed_generation, ..broker.status.clone() };
                status.policies = applied.policies;
                let invalid = condition::<()>("ConfigParsed", &Err(Problem::invalid_spec(errors)));
                status.conditions.update(vec![invalid], Timestamp::now());
                self.report(key, &broker.metadata, Some(status).filter(|it| *it != broker.status));
            }
            _ => {}
        }
    }

    /// Stops looking after the log of a Broker that has passed to another class. Its route stays,
    /// so that it loses nothing if it comes back.
    fn disown(&mut self, key: &Key) {
        let Some(state) = self.brokers.get_mut(key) else { return };
        (state.log.wanted, state.log.attempted) = (None, None);
        self.to_visit.insert(key.clone());
    }

    fn attend_to_trigger(
        &mut self,
        key: &Key,
        standing: Standing,
        trigger: Option<Trigger>,
        dependencies: &mut Vec<Key>,
    ) {
        let Some(trigger) = trigger else { return self.reconcile_trigger(key, None, dependencies) };
        if self.triggers.get(key).is_some_and(|uid| **uid != trigger.metadata.uid) {
            self.reconcile_trigger(key, None, dependencies);
        }
        let (kind, problem) = match standing {
            Standing::Loading => return,
            Standing::Foreign => return self.hold(key),
            Standing::Invalid(errors) => ("SubscriptionReady", Problem::invalid_spec(errors)),
            Standing::BrokerInvalid(broker) => {
                let message = format!("Broker {} is not ready (InvalidSpec)", broker.name());
                ("BrokerReady", Problem::new("BrokerNotReady", message))
            }
            Standing::Served { broker: Some(broker) } if self.is_yet_to_come(&broker) => {
                return dependencies.push(broker);
            }
            Standing::Served { broker } => match broker.and_then(|it| self.moved(key, &it)) {
                Some(problem) => ("SubscriptionReady", problem),
                None => return self.reconcile_trigger(key, Some(trigger), dependencies),
            },
        };
        self.hold(key);
        let mut status = TriggerStatus {
            observed_generation: trigger.metadata.generation,
            conditions: trigger.status.conditions.clone(),
            annotations: trigger.status.annotations.clone(),
            auth: trigger.status.auth.clone(),
            ..TriggerStatus::default()
        };
        status.conditions.update(vec![condition::<()>(kind, &Err(problem))], Timestamp::now());
        self.report(key, &trigger.metadata, Some(status).filter(|it| *it != trigger.status));
    }

    /// The store has the Broker, and the reconcilers have not seen to it.
    fn is_yet_to_come(&self, broker: &Key) -> bool {
        self.brokers.get(broker).is_none_or(|state| state.view.is_none())
            && self.resources.get(broker).is_some()
    }

    /// Offsets in one Broker's log mean nothing in another's. Knative's CRDs allow the edit.
    fn moved(&self, trigger: &Key, broker: &Key) -> Option<Problem> {
        let route = self.table.triggers().get(self.triggers.get(trigger)?)?;
        let routed = self.table.brokers().get(&route.broker)?;
        (Key::broker(&routed.namespace, &routed.name) != *broker).then(|| {
            let message = format!(
                "spec.broker: is immutable (was {:?}); delete the Trigger to change it",
                routed.name
            );
            Problem::new("InvalidSpec", message)
        })
    }

    fn hold(&mut self, trigger: &Key) {
        self.starts.remove(trigger);
        self.cancel_alarm(trigger);
        let route = self.triggers.get(trigger).and_then(|uid| self.table.triggers().get(uid));
        if let Some(route) = route.filter(|route| route.delivery.is_some()) {
            let held = TriggerRoute { delivery: None, ..(**route).clone() };
            self.stage(Change::PutTrigger(Arc::new(held)));
        }
    }
}

fn parse<T: DeserializeOwned>(json: Option<&[u8]>) -> serde_json::Result<Option<T>> {
    json.map(serde_json::from_slice).transpose()
}
