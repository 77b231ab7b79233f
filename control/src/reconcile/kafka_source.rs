//! Reconciling a KafkaSource. One that cannot deliver holds, and its group keeps its place.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use switchyard_model::{Access, Change, SourceRoute, Uid};
use switchyard_resources::{
    DeliveryOrder, Destination, InitialOffset, KafkaSource, KafkaSourceStatus, Pacing,
    SourceOrdering,
};

use super::destination::shown;
use super::identity::{IDENTITY_CREATED, Identity};
use super::kafka_ends::probed;
use super::log_plan::dead_letter_store;
use super::probe::{GROUP_IN_USE, Probe, Purpose, RESERVED};
use super::resources::{Claim, Holder};
use super::status::{Problem, Verdict, condition};
use super::trigger::Dispatch;
use super::{Reconciler, credentials};
use crate::filters::checked_source_settings;
use crate::key::Key;

impl Reconciler {
    pub(super) fn reconcile_source(
        &mut self,
        key: &Key,
        source: &KafkaSource,
        valid: Verdict,
        dependencies: &mut Vec<Key>,
    ) {
        let stored = self.table.kafka_sources().get(source.metadata.uid.as_str()).cloned();
        let plan = valid.and_then(|()| self.plan_source(source, dependencies));
        let probe = plan.clone().and_then(|plan| self.probe_of(key, source, plan, dependencies));
        let unpinned = plan.as_ref().map(|plan| unpinned(plan, stored.as_deref()));
        let is_valid = probe.is_ok();
        let outcome = self.probe_end(key, probe, unpinned.unwrap_or_default());

        let (policy, mut lookup) = (source.delivery(), self.lookup(dependencies));
        let dispatch = Dispatch {
            subscriber: lookup.resolve(&source.spec.sink, key.namespace()),
            sink: lookup.resolve_optional(policy.dead_letter_sink.as_ref(), key.namespace()),
            policy,
        };
        let order = match source.spec.ordering {
            SourceOrdering::Ordered => DeliveryOrder::Partition,
            SourceOrdering::Unordered => DeliveryOrder::Unordered,
        };
        let delivery = dispatch.delivery(&Pacing { order, ..Pacing::default() });
        let broker = self.own_broker(&source.spec.sink, key.namespace());
        let (shown, audiences) = (&source.status, dispatch.audiences(broker.is_none()));
        let shown = (&shown.conditions, shown.auth.as_ref());
        let identity = self.identify(key, &source.metadata, shown, audiences);
        if let Some((route, reads)) = next_route(plan.ok().filter(|_| is_valid), &stored, &outcome)
        {
            let topic_ids = match (&outcome, &stored) {
                (None | Some(Err(_)), Some(stored)) => stored.topic_ids.clone(),
                _ => self.ends.topic_ids(key),
            };
            let delivery = delivery.filter(|_| reads);
            let route = SourceRoute { topic_ids, delivery, broker, ..route };
            if stored.as_deref() != Some(&route) {
                self.stage(Change::PutSource(Arc::new(route)));
                self.wake_rivals(key.namespace());
            }
        }
        let status = source_status(source, stored.is_some(), outcome.as_ref(), &dispatch, identity);
        self.report(key, &source.metadata, Some(status).filter(|it| *it != source.status));
    }

    /// The route as the source asks for it, but with no destination.
    fn plan_source(
        &self,
        source: &KafkaSource,
        dependencies: &mut Vec<Key>,
    ) -> Verdict<SourceRoute> {
        let settings = checked_source_settings(source).map_err(Problem::invalid_spec)?;
        let (metadata, group) = (&source.metadata, source.group());
        if self.config.connections.is_reserved(&group) {
            return Err(self.reserved("GroupReserved", &format!("consumer group {group}")));
        }
        let mut lookup = self.lookup(dependencies);
        let credentials = credentials::of_net(&source.spec.net, &metadata.namespace, &mut lookup)?;
        Ok(SourceRoute {
            uid: metadata.uid.as_str().into(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            access: Access::new(source.bootstrap(), credentials),
            topics: source.topics(),
            topic_ids: BTreeMap::new(),
            group,
            earliest: source.spec.initial_offset == InitialOffset::Earliest,
            consumers: source.consumers(),
            key_type: settings.key_type,
            overrides: settings.overrides,
            extract: settings.extract,
            influx: settings.influx,
            delivery: None,
            broker: None,
            dead_letters: dead_letter_store(metadata, &self.config),
        })
    }

    fn probe_of(
        &self,
        key: &Key,
        source: &KafkaSource,
        plan: SourceRoute,
        dependencies: &mut Vec<Key>,
    ) -> Verdict<Probe> {
        self.check_room_for(key, &plan.access, dependencies)?;
        let taken = self.check_group_is_free(&plan, dependencies)?;
        let partners = self.partners_in_group(&plan);
        let SourceRoute { access, topics, group, earliest, dead_letters, .. } = plan;
        let claim = Claim::empty(Holder::Source, &source.metadata);
        Ok(Probe {
            access,
            brokers_topics: self.brokers_topics(&topics, dependencies)?,
            topics,
            purpose: Purpose::Read { group, earliest, taken, partners },
            claim: Claim { logs: vec![dead_letters.name], ..claim },
        })
    }

    /// Another namespace's Broker is reached by its URL, as by any other sender.
    fn own_broker(&self, sink: &Destination, namespace: &str) -> Option<Uid> {
        let key = Key::referred(sink.reference.as_ref()?, namespace);
        let is_direct = key.is_broker()
            && key.namespace() == namespace
            && sink.uri.as_deref().is_none_or(str::is_empty)
            && !self.resources.is_foreign(&key);
        Some(self.table.broker_named(namespace, key.name()).filter(|_| is_direct)?.uid.clone())
    }
}

/// The topics whose starting offsets may not be fixed. Those of a stored route are.
fn unpinned(plan: &SourceRoute, stored: Option<&SourceRoute>) -> Vec<String> {
    let stored = stored
        .filter(|stored| stored.group == plan.group)
        .filter(|stored| stored.access.bootstrap == plan.access.bootstrap);
    let is_new = |topic: &&String| stored.is_none_or(|stored| !stored.topics.contains(topic));
    plan.topics.iter().filter(is_new).cloned().collect()
}

/// The route to store, and whether it may read. Only what Kafka has accepted is ever stored.
fn next_route(
    plan: Option<SourceRoute>,
    stored: &Option<Arc<SourceRoute>>,
    outcome: &Option<Verdict>,
) -> Option<(SourceRoute, bool)> {
    let last_good = || stored.as_deref().cloned();
    let Some(plan) = plan else { return Some((last_good()?, false)) };
    let was_accepted = stored.as_ref().is_some_and(|stored| {
        (&stored.access, &stored.topics, &stored.group) == (&plan.access, &plan.topics, &plan.group)
    });
    match outcome {
        Some(Ok(())) => Some((plan, true)),
        // Consumers ride out an outage by themselves, and one missing topic stops no other.
        Some(Err(problem)) if was_accepted => {
            Some((plan, ![RESERVED, GROUP_IN_USE].contains(&problem.reason)))
        }
        // Holding also empties the group, without which a new topic's offsets cannot be fixed.
        Some(Err(_)) => Some((last_good()?, false)),
        None => {
            let was_reading = stored.as_ref()?.delivery.is_some();
            Some((if was_accepted { plan } else { last_good()? }, was_reading))
        }
    }
}

fn source_status(
    source: &KafkaSource,
    was_routed: bool,
    outcome: Option<&Verdict>,
    Dispatch { subscriber, sink, .. }: &Dispatch,
    identity: Identity,
) -> KafkaSourceStatus {
    let is_current = source.status.observed_generation == source.metadata.generation;
    let standing = (is_current && was_routed).then_some(&source.status.conditions);
    let conditions = vec![
        probed("ConsumerGroup", outcome, standing),
        condition("SinkProvided", subscriber),
        condition("DeadLetterSinkResolved", sink),
        condition(IDENTITY_CREATED, &identity.created),
    ];
    let mut status = KafkaSourceStatus {
        observed_generation: source.metadata.generation,
        conditions: source.status.conditions.clone(),
        ce_attributes: source.ce_attributes(),
        consumers: Some(source.consumers()),
        // An autoscaler needs one, though no pod belongs to a single source.
        selector: Some(format!("switchyard.dev/source-uid={}", source.metadata.uid)),
        auth: identity.auth,
        ..KafkaSourceStatus::default()
    };
    status.conditions.update(conditions, Timestamp::now());
    (status.sink_uri, status.sink_ca_certs, status.sink_audience) = shown(subscriber.as_ref().ok());
    status.dead_letter_sink_uri = shown(sink.as_ref().ok().and_then(Option::as_ref)).0;
    status
}
