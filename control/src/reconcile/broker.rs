//! Reconciling a Broker.

use std::sync::Arc;

use jiff::Timestamp;
use switchyard_model::{
    BrokerRoute, Change, Feature, RuleVersion, TriggerRoute, Uid, is_topic_id, may_be_same_log,
    topic_of,
};
use switchyard_resources::{Broker, BrokerSpec, BrokerStatus, Condition, Guests, READY};

use super::Reconciler;
use super::addresses::Addresses;
use super::admission::Applied;
use super::destination::{Resolved, broker_url, shown};
use super::host_name::HostName;
use super::log_plan::LogPlan;
use super::resources::Claim;
use super::retire::topic_key;
use super::status::{Problem, Verdict, condition};
use super::takeover::{PINNED_TOPIC, is_knatives_class};
use super::upkeep::LogState;
use crate::key::Key;
use crate::ordering::{PRESENT_PARTITIONS, is_ordered, refusal};

pub(super) struct BrokerState {
    pub(super) uid: Uid,
    pub(super) log: LogState,
    pub(super) view: Option<BrokerView>,
}

impl BrokerState {
    pub(super) fn new(uid: Uid, claim: Option<Claim>) -> Self {
        Self { uid, log: LogState::with_claim(claim), view: None }
    }
}

/// All that other objects depend on. They are reconciled again only when it changes.
#[derive(PartialEq)]
pub(super) struct BrokerView {
    /// With only its `spec`.
    pub(super) broker: Broker,
    pub(super) ready: Verdict,
    /// The log is failing, so its end offsets may be long in coming.
    pub(super) troubled: bool,
    pub(super) guests: Guests,
    pub(super) quota: switchyard_resources::Quota,
    routed: bool,
}

impl Reconciler {
    pub(super) fn reconcile_broker(
        &mut self,
        key: &Key,
        broker: Option<Broker>,
        dependencies: &mut Vec<Key>,
    ) {
        let mut state = self.take_broker(key);
        let uid = broker.as_ref().map(|broker| broker.metadata.uid.as_str());
        if let Some(gone) = state.take_if(|state| uid != Some(&state.uid)) {
            self.part_with_broker(key, gone);
            self.wake_rivals(key.namespace());
            self.queue.push_dependents_of(key);
        }
        let Some(broker) = broker else { return };
        let mut state =
            state.unwrap_or_else(|| BrokerState::new(broker.metadata.uid.as_str().into(), None));
        self.welcome_broker(key, &mut state);

        let shown = &broker.status.policies;
        let applied = self.apply_policies(key, &broker.metadata, shown, dependencies);
        let admitted = self.admit(key, &broker.metadata.uid, dependencies);
        let plan = admitted.and_then(|()| self.plan_log(&broker, &mut state, dependencies));
        // Until the log has been seen to, the stored status stands.
        let mut status = None;
        if plan.is_err() || !state.log.is_pending() {
            if let (Ok(plan), Some(info)) = (&plan, &state.log.info) {
                let admission = applied.admission.clone();
                let quota = self.allowances(key, &broker.metadata);
                let tls_only = self.config.is_tls_only();
                let as_knative = is_knatives_class(self.config.class_of(&broker.metadata));
                let route = plan.route(&broker, info);
                self.route_broker(BrokerRoute { admission, quota, tls_only, as_knative, ..route });
                state.log.claim =
                    Some(Claim { cluster: plan.cluster.clone(), ..plan.claim.clone() });
            }
            let sink = broker.spec.delivery.as_ref().and_then(|it| it.dead_letter_sink.as_ref());
            let sink = self.lookup(dependencies).resolve_optional(sink, key.namespace());
            let host = self.lookup(dependencies).host_name(&broker);
            status = Some(self.broker_status(&broker, &state, &plan, &sink, host, applied));
        }

        let view = self.view(&broker, &state, status.as_ref());
        if state.view.as_ref() != Some(&view) {
            state.view = Some(view);
            self.queue.push_dependents_of(key);
        }
        self.brokers.insert(key.clone(), state);
        self.to_visit.insert(key.clone());
        self.report(key, &broker.metadata, status.filter(|status| *status != broker.status));
    }

    fn plan_log(
        &mut self,
        broker: &Broker,
        state: &mut BrokerState,
        dependencies: &mut Vec<Key>,
    ) -> Verdict<LogPlan> {
        let mut plan = LogPlan::of(broker, &mut self.lookup(dependencies))?;
        if let Some(route) = self.table.brokers().get(&state.uid) {
            plan.keep(route)?;
            // The log may have grown a moment ago, ahead of its route.
            let present = state.log.info.as_ref().map_or(route.partitions, |it| it.partitions);
            if plan.log.partitions > present
                && !plan.log.external
                && let Some(trigger) = self.ordered_trigger(&state.uid)
            {
                plan.held_back = Some(refusal(present, plan.log.partitions, trigger.name()));
                plan.log.partitions = present;
                dependencies.push(trigger);
            }
        }
        let namespace = &broker.metadata.namespace;
        if let Some(cluster) = &plan.cluster {
            let key = Key::broker(namespace, &broker.metadata.name);
            self.check_room_for(&key, &cluster.access, dependencies)?;
        }
        if plan.log.external {
            let route = self.table.brokers().get(&state.uid).map(|route| &**route);
            self.check_right_to_topic(namespace, &plan, route, dependencies)?;
        }
        if let Some(topic) = &plan.claim.external {
            dependencies.push(topic_key(topic));
            if *self.topic_holders.entry(topic.clone()).or_insert(state.uid.clone()) != state.uid {
                return Err(topic_in_use(topic));
            }
        }
        let route = self.table.brokers().get(&state.uid);
        state.log.wanted = Some(plan.wanted(route.map(|route| &**route)));
        state.log.claim = Some(plan.claim.clone());
        if route.is_none()
            && plan.log.external
            && let Some(holder) = self.holder_by_other_address(&plan, &state.log)
        {
            dependencies.push(topic_key(&holder.log));
            return Err(topic_in_use(&plan.log.name));
        }
        // An adopted topic was the Broker's before any sink or source of ours had it.
        let is_newcomer = route.is_none() && plan.log.external && !plan.adopted;
        if let Some(info) = &state.log.info
            && is_newcomer
            && !state.log.is_pending()
        {
            let topic = (topic_of(&plan.log.name), &*info.incarnation);
            self.check_topic_is_free(namespace, topic, dependencies)?;
        }
        Ok(plan)
    }

    /// One cluster may go by many addresses, so only a topic's id tells whether it is taken.
    fn holder_by_other_address(&self, plan: &LogPlan, log: &LogState) -> Option<&Arc<BrokerRoute>> {
        let info = log.info.as_ref().filter(|_| !log.is_pending())?;
        let topic = topic_of(&plan.log.name);
        let mut routes = self.table.brokers().values();
        routes.find(|route| {
            may_be_same_log(&route.incarnation, &info.incarnation) && route.topic() == topic
        })
    }

    /// Goes by the objects, since the route of a Trigger that cannot deliver does not tell.
    fn ordered_trigger(&self, broker: &Uid) -> Option<Key> {
        let routes = self.table.triggers_of(broker);
        let live = routes.values().filter(|route| !route.deleted);
        live.map(|route| Key::trigger(&route.namespace, &route.name))
            .find(|key| self.read(key).ok().flatten().is_some_and(|it| is_ordered(&it)))
    }

    fn route_broker(&mut self, mut route: BrokerRoute) {
        route.note_key = self.note_key(&route);
        let stored = self.table.brokers().get(&route.uid);
        // An id is never given up. An older dispatcher would take a first one for a new log.
        if let Some(stored) = stored
            && may_be_same_log(&stored.incarnation, &route.incarnation)
            && !(is_topic_id(&route.incarnation) && self.table.allows(Feature::LogCuts))
        {
            route.incarnation.clone_from(&stored.incarnation);
        }
        if stored.is_some_and(|stored| **stored == route) {
            return;
        }
        if stored.is_some_and(|stored| !may_be_same_log(&stored.incarnation, &route.incarnation)) {
            tracing::warn!(
                namespace = %route.namespace, broker = %route.name,
                "the log was lost and made anew; its Triggers start from its beginning"
            );
            self.rewind_triggers(&route.uid);
        }
        self.wake_rivals(&route.namespace);
        self.stage(Change::PutBroker(Arc::new(route)));
    }

    fn rewind_triggers(&mut self, broker: &Uid) {
        let revision = self.revisions.next_revision();
        for trigger in self.table.triggers_of(broker).values() {
            if trigger.deleted {
                self.stage(Change::DeleteTrigger(trigger.uid.clone()));
                continue;
            }
            let rule = trigger.rules.last().map(|last| last.rule.clone()).unwrap_or_default();
            let rules = vec![RuleVersion { revision, rule, ..RuleVersion::default() }];
            let rewound = TriggerRoute { rules, moves: Vec::new(), ..(**trigger).clone() };
            self.stage(Change::PutTrigger(Arc::new(rewound)));
            self.queue.push(Key::trigger(&trigger.namespace, &trigger.name));
        }
    }

    fn broker_status(
        &self,
        broker: &Broker,
        state: &BrokerState,
        plan: &Verdict<LogPlan>,
        sink: &Verdict<Option<Resolved>>,
        host: Option<HostName>,
        applied: Applied,
    ) -> BrokerStatus {
        let route = self.table.brokers().get(&state.uid);
        let routed = route.ok_or_else(|| Problem::pending("NoLog", "the Broker has no log yet"));
        let topic = state.log.trouble.clone().map_or(routed.clone(), Err);
        let mut conditions = vec![
            condition("ConfigParsed", plan),
            condition("TopicReady", &topic),
            condition("DeadLetterSinkResolved", sink),
            condition("Addressable", &routed),
        ];
        conditions.extend(host.as_ref().map(|host| host.condition.clone()));
        conditions.extend(applied.conditions.clone());
        conditions.extend(self.upgrade_condition());
        conditions.extend(remarks(state, plan));

        let mut status = BrokerStatus {
            observed_generation: broker.metadata.generation,
            conditions: broker.status.conditions.clone(),
            // Until there is a route, Knative's pin is the only record of the topic.
            annotations: broker.status.annotations.clone(),
            ..BrokerStatus::default()
        };
        status.conditions.update(conditions, Timestamp::now());
        (
            status.dead_letter_sink_uri,
            status.dead_letter_sink_ca_certs,
            status.dead_letter_sink_audience,
        ) = shown(sink.as_ref().ok().and_then(Option::as_ref));
        if let Some(route) = route {
            let by_path = |base: &_| broker_url(base, &route.namespace, &route.name);
            let addresses = Addresses::new(&self.config, host.and_then(|host| host.url), by_path);
            (status.address, status.addresses) = addresses.shown();
            status.annotations = self.annotations(route).collect();
        }
        applied.add_audience(status.address.iter_mut().chain(&mut status.addresses));
        status.policies = applied.policies;
        status
    }

    fn annotations(&self, route: &BrokerRoute) -> impl Iterator<Item = (String, String)> {
        let cluster = route.cluster.as_deref();
        let kafka = cluster.map(|it| it.access.servers()).or(self.config.kafka_bootstrap.clone());
        let secret = cluster.and_then(|it| it.secret.clone()).map(|(_, name)| name);
        let replicas = route.dead_letters.replication_factor.filter(|_| kafka.is_some());
        let annotations = [
            (PINNED_TOPIC, Some(route.topic().to_owned())),
            (PRESENT_PARTITIONS, Some(route.partitions.to_string())),
            ("default.topic.replication.factor", replicas.map(|replicas| replicas.to_string())),
            ("bootstrap.servers", kafka),
            ("auth.secret.ref.name", secret),
        ];
        annotations.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)))
    }

    fn view(&self, broker: &Broker, state: &BrokerState, new: Option<&BrokerStatus>) -> BrokerView {
        let routed = self.table.brokers().contains_key(&state.uid);
        let conditions = &new.unwrap_or(&broker.status).conditions;
        let name = &broker.metadata.name;
        let ready = match conditions.get(READY) {
            Some(ready) if ready.is_true() && routed => Ok(()),
            // The cause stays in the Broker's status, or each new wording would rewrite them all.
            Some(ready) if !ready.is_true() => Err(Problem::new(
                "BrokerNotReady",
                format!("Broker {name} is not ready ({})", ready.reason),
            )),
            _ => Err(Problem::pending("BrokerNotReady", format!("Broker {name} is being set up"))),
        };
        let spec = BrokerSpec { config: None, delivery: broker.spec.delivery.clone() };
        let guests = Guests::of(&broker.metadata);
        let quota = self.broker_quota(&broker.metadata);
        let broker = Broker { spec, ..Broker::default() };
        BrokerView { broker, ready, troubled: state.log.trouble.is_some(), guests, quota, routed }
    }
}

fn topic_in_use(log: &str) -> Problem {
    Problem::new("TopicInUse", format!("topic {} is held by another Broker", topic_of(log)))
}

/// Conditions that Ready does not depend on.
fn remarks(state: &BrokerState, plan: &Verdict<LogPlan>) -> Vec<Condition> {
    let mut remarks = Vec::new();
    if let Some(info) = state.log.info.as_ref().filter(|info| !info.warnings.is_empty()) {
        let weak = Condition::failed("Durable", "WeakDurability", info.warnings.join("; "));
        remarks.push(weak.warning());
    }
    if let Some(why) = plan.as_ref().ok().and_then(|plan| plan.held_back.as_ref()) {
        remarks.push(Condition::failed("PartitionsApplied", "OrderedTrigger", why).warning());
    }
    if let Some(plan) = plan.as_ref().ok().filter(|plan| plan.adopted) {
        let message = format!(
            "topic {} keeps the partitions, retention and settings that it has in Kafka",
            topic_of(&plan.log.name)
        );
        let note = Condition::ok("TopicAdopted").because("PinnedByKnative", message);
        remarks.push(Condition { severity: "Info".into(), ..note });
    }
    if let Some(plan) = plan.as_ref().ok().filter(|plan| !plan.ignored.is_empty()) {
        let message = format!("ignored on the embedded log: {}", plan.ignored.join(", "));
        let note =
            condition::<()>("KafkaSettingsApplied", &Err(Problem::new("EmbeddedLog", message)));
        remarks.push(Condition { severity: "Info".into(), ..note });
    }
    remarks
}
