//! Which Broker a Trigger may read from, and what a guest may learn of its host.

use switchyard_resources::{ALLOWED_NAMESPACES, Broker, EffectiveDelivery, Trigger};

use super::prerequisites::Wanted;
use super::selection::nothing;
use crate::key::Key;
use crate::kinds::broker::{BrokerView, Brokers};
use crate::runtime::{Lookup, Problem, Verdict};
use crate::shared::destination::audience::check_chosen_by;
use crate::shared::destination::delivery::Destinations;
use crate::shared::destination::resolve_optional;

/// The Broker, if it exists and is open to the Trigger's namespace.
pub(super) fn check_consent<'a>(
    brokers: &'a Brokers,
    trigger: &Trigger,
    broker: &Key,
) -> Verdict<&'a BrokerView> {
    let own = &trigger.metadata.namespace;
    let (namespace, name) = (broker.namespace(), broker.name());
    match brokers.view(broker) {
        Some(view) if !trigger.is_guest() || view.guests.admit(own) => Ok(view),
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
pub(super) fn shut_out(cx: &Lookup, trigger: &Trigger, wanted: &mut Wanted, why: &Problem) {
    let routed = cx.table.triggers().contains_key(trigger.metadata.uid.as_str());
    wanted.rule = if routed { Ok(nothing()) } else { Err(why.clone()) };
}

/// Whether the Trigger inherits its dead-letter sink from a Broker of another namespace.
pub(super) fn has_hosts_sink(trigger: &Trigger) -> bool {
    trigger.spec.delivery.is_none() && trigger.broker().0 != trigger.metadata.namespace
}

pub(super) fn destinations_of(
    cx: &Lookup,
    trigger: &Trigger,
    broker: Option<&BrokerView>,
) -> Destinations {
    let own = &trigger.metadata.namespace;
    let policy = EffectiveDelivery::of(trigger, broker.map_or(&Broker::default(), |it| &it.broker));
    let mut resolved = Destinations::resolve(cx, &trigger.spec.subscriber, own, policy);
    let host = trigger.broker().0;
    if let Some(broker) = broker.filter(|_| trigger.spec.delivery.is_none()) {
        resolved.sink = resolve_optional(cx, broker.dead_letter_sink.as_ref(), host);
    }
    if !has_hosts_sink(trigger) {
        return resolved;
    }
    resolved.sink = match resolved.sink {
        // The cause names the host's objects, or quotes its URL.
        Err(mut problem) => {
            problem.message =
                "the Broker's dead-letter sink cannot be used; its status says why".into();
            Err(problem)
        }
        Ok(sink) => {
            let audience = sink.as_ref().and_then(|it| it.endpoint.audience.as_deref());
            check_chosen_by(host, audience, "give the Trigger a `delivery` of its own")
                .map(|()| sink)
        }
    };
    resolved
}
