//! Reconciling a KafkaSink. One that stops being Ready keeps its last good route.

use std::sync::Arc;

use jiff::Timestamp;
use switchyard_model::{Access, Change, Credentials, SinkRoute, Uid};
use switchyard_resources::{
    ContentMode, KafkaSink, KafkaSinkSettings, KafkaSinkStatus, TOPIC_OWNER, TOPIC_TEMPLATE,
};

use super::addresses::Addresses;
use super::admission::Applied;
use super::destination::sink_url;
use super::kafka_ends::probed;
use super::probe::{Probe, Purpose, RESERVED};
use super::resources::{Claim, Holder};
use super::status::{Problem, Verdict, condition};
use super::{Reconciler, credentials};
use crate::key::Key;

impl Reconciler {
    pub(super) fn reconcile_sink(
        &mut self,
        key: &Key,
        sink: &KafkaSink,
        valid: Verdict,
        dependencies: &mut Vec<Key>,
    ) {
        let uid: Uid = sink.metadata.uid.as_str().into();
        let applied = self.apply_policies(key, &sink.metadata, &sink.status.policies, dependencies);
        let plan = valid.and_then(|()| self.plan_sink(key, sink, dependencies));
        let outcome = self.probe_end(key, plan.clone(), Vec::new());
        match (&plan, &outcome) {
            (Ok(probe), Some(Ok(()))) => self.route_sink(key, sink, &probe.access, &applied),
            // A Broker has taken the topic since.
            (Ok(_), Some(Err(problem))) if problem.reason == RESERVED => self.unroute_end(&uid),
            _ => {}
        }

        let route = self.table.sinks().get(&uid);
        let is_current = sink.status.observed_generation == sink.metadata.generation;
        let standing = (is_current && route.is_some()).then_some(&sink.status.conditions);
        let routed = route.ok_or_else(|| Problem::pending("NoTopic", "the sink has no topic yet"));
        let mut conditions = vec![
            condition("ConfigParsed", &plan),
            probed("TopicReady", outcome.as_ref(), standing),
            condition("Addressable", &routed),
        ];
        conditions.extend(applied.conditions.clone());
        let mut status = KafkaSinkStatus {
            observed_generation: sink.metadata.generation,
            conditions: sink.status.conditions.clone(),
            ..KafkaSinkStatus::default()
        };
        status.conditions.update(conditions, Timestamp::now());
        if let Some(route) = route {
            let addresses = Addresses::new(&self.config, None, |base| sink_url(base, key));
            (status.address, status.addresses) = addresses.shown();
            let owner = if route.owns_topic { "kafkasink-controller" } else { "external" };
            status.annotations.insert(TOPIC_OWNER.into(), owner.into());
        }
        applied.add_audience(status.address.iter_mut().chain(&mut status.addresses));
        status.policies = applied.policies;
        self.report(key, &sink.metadata, Some(status).filter(|it| *it != sink.status));
    }

    fn plan_sink(
        &self,
        key: &Key,
        sink: &KafkaSink,
        dependencies: &mut Vec<Key>,
    ) -> Verdict<Probe> {
        let settings = KafkaSinkSettings::of(sink).map_err(Problem::invalid_spec)?;
        if settings.template.is_some_and(|it| self.config.connections.is_reserved(it.prefix())) {
            return Err(self.reserved(RESERVED, TOPIC_TEMPLATE));
        }
        let topics = vec![sink.spec.topic.clone()];
        let brokers_topics = self.brokers_topics(&topics, dependencies)?;
        let namespace = &sink.metadata.namespace;
        let credentials = match sink.secret() {
            Some(name) => credentials::read(name, namespace, &mut self.lookup(dependencies))?,
            None => Credentials::default(),
        };
        let access = Access::new(sink.bootstrap(), credentials);
        self.check_room_for(key, &access, dependencies)?;
        Ok(Probe {
            access,
            topics,
            brokers_topics,
            purpose: Purpose::Write { make: sink.topic_to_make() },
            claim: Claim::empty(Holder::Sink, &sink.metadata),
        })
    }

    fn route_sink(&mut self, key: &Key, sink: &KafkaSink, access: &Access, applied: &Applied) {
        let route = SinkRoute {
            uid: sink.metadata.uid.as_str().into(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            access: access.clone(),
            topic: sink.spec.topic.clone(),
            topic_id: self.ends.topic_ids(key).remove(&sink.spec.topic),
            template: sink.metadata.annotation(TOPIC_TEMPLATE).map(Into::into),
            structured: sink.spec.content_mode == ContentMode::Structured,
            owns_topic: self.ends.owns_topic(key),
            quota: self.allowances(key, &sink.metadata),
            admission: applied.admission.clone(),
            tls_only: self.config.is_tls_only(),
        };
        if self.table.sinks().get(&route.uid).is_none_or(|stored| **stored != route) {
            self.stage(Change::PutSink(Arc::new(route)));
            self.wake_rivals(key.namespace());
        }
    }
}
