//! A Trigger's status.

use jiff::Timestamp;
use switchyard_resources::{Trigger, TriggerStatus};

use super::consent::has_hosts_sink;
use super::prerequisites::Wanted;
use super::takeover::with_pinned_group;
use crate::runtime::{Problem, Verdict, condition};
use crate::shared::destination::delivery::Destinations;
use crate::shared::destination::public_part;
use crate::shared::identity::{IDENTITY_CREATED, Identity};

pub(super) fn trigger_status(
    trigger: &Trigger,
    broker_ready: &Verdict,
    subscribed: &Verdict,
    wanted: Wanted,
    destinations: &Destinations,
    identity: Identity,
) -> TriggerStatus {
    let mut status = TriggerStatus {
        observed_generation: trigger.metadata.generation,
        conditions: trigger.status.conditions.clone(),
        annotations: match subscribed {
            Ok(()) => with_pinned_group(trigger, wanted.annotations),
            Err(_) => trigger.status.annotations.clone(),
        },
        auth: identity.auth,
        ..TriggerStatus::default()
    };
    let [subscriber, sink] = destinations.conditions("SubscriberResolved");
    let mut conditions = vec![
        condition("BrokerReady", broker_ready),
        subscriber,
        sink,
        condition("SubscriptionReady", subscribed),
        // Knative's Triggers always carry these, true where there is nothing to wait for.
        condition("DependencyReady", &wanted.dependency),
        condition(IDENTITY_CREATED, &identity.created),
    ];
    conditions.extend(wanted.selector.map(|found| condition("SelectorResolved", &found)));
    conditions.extend(wanted.signing_keys.map(|keys| condition("SigningSecretResolved", &keys)));
    status.conditions.update(conditions, Timestamp::now());
    (status.subscriber_uri, status.subscriber_ca_certs, status.subscriber_audience) =
        destinations.shown_subscriber();
    (
        status.dead_letter_sink_uri,
        status.dead_letter_sink_ca_certs,
        status.dead_letter_sink_audience,
    ) = destinations.shown_sink();
    // The address may hold credentials, which are the Broker's owner's.
    if has_hosts_sink(trigger) {
        status.dead_letter_sink_uri = status.dead_letter_sink_uri.as_deref().map(public_part);
    }
    status
}

/// Of a Trigger that cannot be reconciled as it stands. `failed` is the condition that says why.
pub(super) fn held_status(trigger: &Trigger, failed: &str, problem: Problem) -> TriggerStatus {
    let mut status = TriggerStatus {
        observed_generation: trigger.metadata.generation,
        conditions: trigger.status.conditions.clone(),
        annotations: trigger.status.annotations.clone(),
        auth: trigger.status.auth.clone(),
        ..TriggerStatus::default()
    };
    status.conditions.update(vec![condition::<()>(failed, &Err(problem))], Timestamp::now());
    status
}
