//! Which Broker a Trigger may read from.

use switchyard_resources::{ALLOWED_NAMESPACES, Trigger};

use super::Reconciler;
use super::prerequisites::Wanted;
use super::selection::nothing;
use super::status::{Problem, Verdict};
use crate::key::Key;

impl Reconciler {
    /// Whether the Broker exists and is open to the Trigger's namespace.
    pub(super) fn consent(&self, trigger: &Trigger, broker: &Key) -> Verdict {
        let own = &trigger.metadata.namespace;
        let (namespace, name) = (broker.namespace(), broker.name());
        match self.brokers.get(broker).and_then(|state| state.view.as_ref()) {
            Some(view) if !trigger.is_guest() || view.guests.admit(own) => Ok(()),
            None if !trigger.is_guest() => {
                Err(Problem::new("BrokerDoesNotExist", format!("Broker {name} does not exist")))
            }
            // One answer for both, so that it does not tell which Brokers another namespace has.
            _ => {
                let message = format!(
                    "spec.brokerRef: Broker {namespace}/{name} does not exist, or does not list \
                     {own} in {ALLOWED_NAMESPACES}"
                );
                Err(Problem::new("BrokerNotShared", message))
            }
        }
    }

    /// A Trigger that was never let in gets no route. One that is put out keeps its backlog, but
    /// stops matching, or it would keep events from the Broker's fallback.
    pub(super) fn shut_out(&self, trigger: &Trigger, wanted: &mut Wanted, why: &Problem) {
        let routed = self.table.triggers().contains_key(trigger.metadata.uid.as_str());
        wanted.rule = if routed { Ok(nothing()) } else { Err(why.clone()) };
    }
}
