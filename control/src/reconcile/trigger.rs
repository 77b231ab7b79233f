//! Reconciling a Trigger.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use switchyard_model::{
    Batching, BrokerRoute, Change, Delivery, Order, RetryPolicy, Rule, RuleVersion, TriggerRoute,
    may_be_same_log,
};
use switchyard_resources::{
    BackoffPolicy, Broker, DeliveryFormat, DeliveryOrder, EffectiveDelivery, Pacing, Trigger,
    TriggerStatus,
};

use super::Reconciler;
use super::audience::check_chosen_by;
use super::destination::{Resolved, public_part, shown};
use super::identity::{IDENTITY_CREATED, Identity};
use super::prerequisites::Wanted;
use super::rules::MAX_RULE_VERSIONS;
use super::selection::following;
use super::start::{Start, Ticket};
use super::status::{Problem, Verdict, condition};
use super::takeover::with_pinned_group;
use crate::key::Key;

/// How soon old filter versions are looked at when a Trigger has no room for another.
const PRUNE_SOON: Duration = Duration::from_secs(1);

/// The destinations and policy of a Trigger or a source.
pub(super) struct Dispatch {
    pub(super) policy: EffectiveDelivery,
    pub(super) subscriber: Verdict<Resolved>,
    pub(super) sink: Verdict<Option<Resolved>>,
}

enum Subscription {
    Decided(Verdict),
    /// End offsets are on their way, and the Trigger is reconciled again when they come.
    Imminent,
}

impl Reconciler {
    pub(super) fn reconcile_trigger(
        &mut self,
        key: &Key,
        trigger: Option<Trigger>,
        dependencies: &mut Vec<Key>,
    ) {
        let start = self.starts.remove(key);
        self.moves.editing.remove(key);
        self.cancel_alarm(key);
        self.track_trigger(key, trigger.as_ref());
        self.track_sender(key, trigger.as_ref().map(|it| it.metadata.uid.as_str()));
        let Some(trigger) = trigger else { return };
        let broker_key = Key::broker(trigger.broker().0, trigger.broker().1);
        let mut wanted = self.lookup(dependencies).wanted_by(key, &trigger);
        let consent = self.consent(&trigger, &broker_key);
        let refusal = consent.as_ref().err().filter(|_| trigger.is_guest());
        if let Some(why) = refusal {
            self.shut_out(&trigger, &mut wanted, why);
        }
        wanted.rule = wanted.rule.and_then(|rule| {
            self.admit_trigger(key, &trigger, &rule, refusal.is_none(), dependencies).map(|()| rule)
        });
        let at = &self.next_start(&trigger, wanted.pacing.start);
        let current = |ticket: &Ticket| {
            wanted.rule.as_ref().is_ok_and(|rule| *ticket == Ticket::of(&trigger, rule, at))
        };
        let start = start.filter(|(ticket, _)| ticket.as_ref().is_none_or(current)).map(|it| it.1);

        dependencies.push(broker_key.clone());
        let view = self.brokers.get(&broker_key).and_then(|broker| broker.view.as_ref());
        let view = view.filter(|_| consent.is_ok());
        let broker_ready = view.map_or(consent.clone(), |view| view.ready.clone());
        // An inherited dead-letter sink is named from the Broker's namespace.
        let sink_owner = if trigger.spec.delivery.is_some() { key } else { &broker_key };
        let policy =
            EffectiveDelivery::of(&trigger, view.map_or(&Broker::default(), |it| &it.broker));
        let mut lookup = self.lookup(dependencies);
        let mut dispatch = Dispatch {
            subscriber: lookup.resolve(&trigger.spec.subscriber, key.namespace()),
            sink: lookup.resolve_optional(policy.dead_letter_sink.as_ref(), sink_owner.namespace()),
            policy,
        };
        if sink_owner.namespace() != key.namespace()
            && let Err(problem) = &mut dispatch.sink
        {
            // The cause names the host's objects, or quotes its URL.
            problem.message =
                "the Broker's dead-letter sink cannot be used; its status says why".into();
        }
        if sink_owner.namespace() != key.namespace()
            && let Ok(Some(sink)) = &dispatch.sink
            && let Err(problem) = check_chosen_by(
                sink_owner.namespace(),
                sink.endpoint.audience.as_deref(),
                "give the Trigger a `delivery` of its own",
            )
        {
            dispatch.sink = Err(problem);
        }
        let shown = (&trigger.status.conditions, trigger.status.auth.as_ref());
        let identity = self.identify(key, &trigger.metadata, shown, dispatch.audiences(true));
        let may_deliver = wanted.may_deliver() && refusal.is_none();
        let delivery = dispatch.delivery(&wanted.pacing).filter(|_| may_deliver);
        // Without its keys a Trigger holds its events, and does not send them unsigned.
        let delivery = delivery.and_then(|delivery| {
            let signing_keys = wanted.signing_keys.clone().transpose().ok()?.unwrap_or_default();
            Some(Delivery { signing_keys: signing_keys.into(), ..delivery })
        });
        if let Subscription::Decided(subscribed) =
            self.subscribe(key, &trigger, &broker_key, start, &wanted, delivery)
        {
            let subscribed = subscribed.map_err(|why| self.note_lost_route(&trigger, why));
            let mut status =
                trigger_status(&trigger, &broker_ready, &subscribed, wanted, &dispatch, identity);
            // The address may hold credentials, which are the Broker's owner's.
            if sink_owner.namespace() != key.namespace() {
                status.dead_letter_sink_uri =
                    status.dead_letter_sink_uri.as_deref().map(public_part);
            }
            self.report(key, &trigger.metadata, Some(status).filter(|it| *it != trigger.status));
        }
    }

    /// Sees to the route that was at `key`: its Trigger may be there, missing or deleted.
    fn track_trigger(&mut self, key: &Key, trigger: Option<&Trigger>) {
        let Some(routed) = self.triggers.get(key).cloned() else { return };
        if trigger.is_some_and(|it| *it.metadata.uid == *routed) {
            self.welcome_trigger(key, &routed);
        } else if trigger.is_some() || !self.keep_trigger(key, &routed) {
            self.triggers.remove(key);
            self.resources.give_up(key, &routed);
            self.kept.inventory.remove(key, &routed);
            self.unroute(routed);
        }
    }

    /// Brings the Trigger's route in line, as far as is possible now.
    fn subscribe(
        &mut self,
        key: &Key,
        trigger: &Trigger,
        broker_key: &Key,
        start: Option<Arc<Start>>,
        wanted: &Wanted,
        delivery: Option<Delivery>,
    ) -> Subscription {
        let at = &self.next_start(trigger, wanted.pacing.start);
        let rule = self.await_start(key, at).and(wanted.rule.clone());
        let no_log = || Problem::pending("WaitingForBroker", "the Broker's log is not available");
        let Some(state) = self.brokers.get(broker_key) else {
            return Subscription::Decided(Err(no_log()));
        };
        let troubled = state.view.as_ref().is_some_and(|view| view.troubled);
        let broker = self.table.brokers().get(&state.uid).cloned();
        let stored = self.table.triggers().get(trigger.metadata.uid.as_str());
        let mut rules = stored.map(|route| route.rules.clone()).unwrap_or_default();
        if broker.is_some() {
            let next = self.revisions.next_revision();
            self.rebuild.mend(&trigger.metadata.uid, &rule, &mut rules, next);
        }
        let start = start.filter(|start| {
            broker.as_ref().is_some_and(|it| {
                it.uid == start.broker && may_be_same_log(&it.incarnation, &start.incarnation)
            })
        });

        // A selector that finds its object at last covers the time that it waited.
        let waiting = rules.last().filter(|last| last.rule.matches_nothing);
        let start = waiting
            .map(|it| (it.from.clone(), it.epochs.clone()))
            .or_else(|| start.and_then(|it| Some((it.offsets(at)?, it.epochs.clone()))));
        let is_in_force = |rule: &Rule| {
            rules.last().is_some_and(|last| last.rule == following(&rules, rule.clone()))
        };
        let verdict = match (rule, start) {
            (Err(problem), _) => Err(problem),
            (Ok(rule), _) if is_in_force(&rule) => Ok(()),
            _ if rules.len() >= MAX_RULE_VERSIONS => {
                self.visit_within(broker_key, PRUNE_SOON);
                Err(too_many_versions())
            }
            (Ok(rule), Some((from, epochs))) => {
                let revision = self.revisions.next_revision();
                let rule = following(&rules, rule);
                rules.push(RuleVersion { revision, from, epochs, rule });
                Ok(())
            }
            (Ok(rule), None) => {
                self.ask_for_start(key, Ticket::of(trigger, &rule, at), broker_key);
                if broker.is_some() && !troubled {
                    self.moves.editing.insert(key.clone());
                    return Subscription::Imminent;
                }
                Err(no_log())
            }
        };
        if let Some(broker) = broker.filter(|_| !rules.is_empty()) {
            self.route_trigger(key, trigger, &broker, rules, delivery);
        }
        Subscription::Decided(verdict)
    }

    fn ask_for_start(&mut self, key: &Key, ticket: Ticket, broker_key: &Key) {
        if let Some(broker) = self.brokers.get_mut(broker_key) {
            broker.log.waiting.insert(key.clone(), ticket);
            self.to_visit.insert(broker_key.clone());
        }
    }

    fn route_trigger(
        &mut self,
        key: &Key,
        trigger: &Trigger,
        broker: &BrokerRoute,
        rules: Vec<RuleVersion>,
        delivery: Option<Delivery>,
    ) {
        let stored = self.table.triggers().get(trigger.metadata.uid.as_str());
        let moves = stored.filter(|it| it.broker == broker.uid).map(|it| it.moves.clone());
        let mut route = TriggerRoute {
            uid: trigger.metadata.uid.as_str().into(),
            broker: broker.uid.clone(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            generation: Some(trigger.metadata.generation),
            rules,
            delivery,
            guest_quota: self.guest_quota(key, trigger),
            deleted: false,
            missing: None,
            dead_letter_sink_until: stored.and_then(|it| it.dead_letter_sink_until),
            moves: moves.unwrap_or_default(),
        };
        if stored.is_some_and(|it| it.has_dead_letter_sink()) && !route.has_dead_letter_sink() {
            route.dead_letter_sink_until = Some(switchyard_model::unix_now());
        }
        if self.table.triggers().get(&route.uid).is_none_or(|stored| **stored != route) {
            self.triggers.insert(key.clone(), route.uid.clone());
            self.stage(Change::PutTrigger(Arc::new(route)));
        }
    }
}

fn too_many_versions() -> Problem {
    let message = format!(
        "the backlog spans {MAX_RULE_VERSIONS} filters; the last stays in force until it shrinks"
    );
    Problem::new("TooManyFilterVersions", message)
}

impl Dispatch {
    /// Those that it needs tokens for. A sink that is written to directly takes none.
    pub(super) fn audiences(&self, posts_to_subscriber: bool) -> BTreeSet<String> {
        let subscriber = self.subscriber.as_ref().ok().filter(|_| posts_to_subscriber);
        let all = subscriber.into_iter().chain(self.sink.iter().flatten());
        let posted_to = all.filter(|it| it.endpoint.sink.is_none());
        posted_to.filter_map(|it| it.endpoint.audience.clone()).collect()
    }

    pub(super) fn delivery(&self, pacing: &Pacing) -> Option<Delivery> {
        let policy = &self.policy;
        Some(Delivery {
            subscriber: self.subscriber.as_ref().ok()?.endpoint.clone(),
            dead_letter_sink: self.sink.as_ref().ok()?.as_ref().map(|sink| sink.endpoint.clone()),
            retry: RetryPolicy {
                retries: policy.retries,
                linear: policy.backoff_policy == BackoffPolicy::Linear,
                delay: policy.backoff_delay,
                retry_after_max: policy.retry_after_max,
                backoff_max: pacing.backoff_max,
            },
            timeout: policy.timeout,
            structured: policy.format == DeliveryFormat::Json,
            paused: pacing.paused,
            order: match pacing.order {
                DeliveryOrder::Unordered => Order::None,
                DeliveryOrder::Partition => Order::Partition,
                DeliveryOrder::Key => Order::Key,
            },
            max_in_flight: pacing.max_in_flight,
            interval: pacing.interval,
            batching: pacing.batch.map(|(size, wait)| Batching { size, wait }),
            signing_keys: Default::default(),
            timing: pacing.timing,
        })
    }
}

fn trigger_status(
    trigger: &Trigger,
    broker_ready: &Verdict,
    subscribed: &Verdict,
    wanted: Wanted,
    Dispatch { subscriber, sink, .. }: &Dispatch,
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
    let mut conditions = vec![
        condition("BrokerReady", broker_ready),
        condition("SubscriberResolved", subscriber),
        condition("DeadLetterSinkResolved", sink),
        condition("SubscriptionReady", subscribed),
        // Knative's Triggers always carry these, true where there is nothing to wait for.
        condition("DependencyReady", &wanted.dependency),
        condition(IDENTITY_CREATED, &identity.created),
    ];
    conditions.extend(wanted.selector.map(|found| condition("SelectorResolved", &found)));
    conditions.extend(wanted.signing_keys.map(|keys| condition("SigningSecretResolved", &keys)));
    status.conditions.update(conditions, Timestamp::now());
    (status.subscriber_uri, status.subscriber_ca_certs, status.subscriber_audience) =
        shown(subscriber.as_ref().ok());
    (
        status.dead_letter_sink_uri,
        status.dead_letter_sink_ca_certs,
        status.dead_letter_sink_audience,
    ) = shown(sink.as_ref().ok().and_then(Option::as_ref));
    status
}
