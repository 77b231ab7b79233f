//! Whether a Broker may have the existing topic that it names.

use std::collections::HashMap;

use switchyard_model::{BrokerRoute, Placement, Uid, is_topic_id, may_be_same_log, topic_of};
use switchyard_resources::{Broker, Kind};

use super::log_plan::LogPlan;
use super::placement::is_home;
use super::takeover::PINNED_TOPIC;
use crate::key::Key;
use crate::runtime::{Dependency, Lookup, Problem, Verdict};

/// Which Broker has each external log.
#[derive(Default)]
pub(super) struct TopicHolders(HashMap<String, Uid>);

impl TopicHolders {
    /// Returns whether the log is now this Broker's.
    pub(super) fn hold(&mut self, log: &str, broker: &Uid) -> bool {
        self.0.entry(log.into()).or_insert_with(|| broker.clone()) == broker
    }

    pub(super) fn take(&mut self, cx: &Lookup, log: &str, broker: &Uid) -> Verdict {
        cx.depend_on(Dependency::ExternalLog(log.into()));
        if self.hold(log, broker) { Ok(()) } else { Err(topic_in_use(log)) }
    }

    pub(super) fn is_held_by(&self, log: &str, broker: &Uid) -> bool {
        self.0.get(log) == Some(broker)
    }

    /// Returns whether the Broker had it.
    pub(super) fn release(&mut self, log: &str, broker: &Uid) -> bool {
        self.is_held_by(log, broker) && self.0.remove(log).is_some()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Login<'a> {
    Installation,
    Anonymous,
    Secret { namespace: &'a str, name: &'a str },
}

impl<'a> Login<'a> {
    fn of(cluster: Option<&'a Placement>) -> Self {
        match cluster.map(|cluster| &cluster.secret) {
            None => Self::Installation,
            Some(None) => Self::Anonymous,
            Some(Some((namespace, name))) => Self::Secret { namespace, name },
        }
    }
}

/// A tenant's own login is for Kafka's ACLs to judge. One that it borrows, the installation's
/// or a shared ConfigMap's, can read every tenant's topics. A `route` settles the matter only
/// for the login that it was made with.
pub(super) fn check_right_to_topic(
    cx: &Lookup,
    namespace: &str,
    plan: &LogPlan,
    route: Option<&BrokerRoute>,
) -> Verdict {
    let before = route.map(|route| Login::of(route.cluster.as_deref()));
    let login = Login::of(plan.cluster.as_deref());
    if before == Some(login) {
        return Ok(());
    }
    let (topic, rights) = (topic_of(&plan.log.name), &cx.config.topic_grants);
    // In Kubernetes no tenant can write a status, so a pin is a controller's word. It does not
    // let a tenant trade its own login for a stronger one.
    let had_own = matches!(before, Some(Login::Secret { namespace: it, .. }) if it == namespace);
    let is_vouched_for = plan.adopted && cx.config.kubernetes.is_some() && !had_own;
    if is_vouched_for || rights.cover(namespace, topic) {
        return Ok(());
    }
    let needs_grant = match login {
        Login::Installation => rights.installation_logs_in || !rights.grants.is_empty(),
        // Its addresses may be the installation's cluster, spelt another way.
        Login::Anonymous => !rights.grants.is_empty(),
        Login::Secret { namespace: owner, .. } => owner != namespace,
    };
    if needs_grant {
        let message = format!(
            "topic {topic} would be read with a login that is not the namespace's own; name \
             a Secret of your own, or ask for --external-topics {namespace}={topic}"
        );
        return Err(Problem::new("TopicNotAllowed", message));
    }
    let Some(owner) = pinned_elsewhere(cx, namespace, plan) else { return Ok(()) };
    cx.depend_on(Dependency::Object(owner));
    Err(topic_in_use(topic))
}

/// A Broker of another namespace that has the topic but is not, or not yet, ours to route.
fn pinned_elsewhere(cx: &Lookup, namespace: &str, plan: &LogPlan) -> Option<Key> {
    let servers = plan.cluster.as_ref().map(|it| it.access.servers());
    let servers = servers.or(cx.config.kafka_bootstrap.clone())?;
    let pins_it = |broker: Broker| {
        let pins = &broker.status.annotations;
        pins.get(PINNED_TOPIC).is_some_and(|pinned| pinned == topic_of(&plan.log.name))
            && pins.get("bootstrap.servers").is_none_or(|theirs| is_home(theirs, &servers))
    };
    let mut brokers = cx.keys(Kind::Broker, None).into_iter();
    brokers.find(|key| {
        key.namespace() != namespace
            && cx.table.broker_named(key.namespace(), key.name()).is_none()
            && cx.peek(key).is_some_and(pins_it)
    })
}

/// Refuses a new Broker a topic that another Broker has, or that another namespace writes or reads.
/// One cluster may go by many addresses, so only the topic's `id` tells.
pub(super) fn check_topic_is_free(
    cx: &Lookup,
    namespace: &str,
    plan: &LogPlan,
    id: &str,
) -> Verdict {
    let topic = topic_of(&plan.log.name);
    let mut brokers = cx.table.brokers().values();
    if let Some(holder) =
        brokers.find(|it| may_be_same_log(&it.incarnation, id) && it.topic() == topic)
    {
        cx.depend_on(Dependency::ExternalLog(holder.log.clone()));
        return Err(topic_in_use(topic));
    }
    // An adopted topic was the Broker's before any sink or source of ours had it.
    if plan.adopted {
        return Ok(());
    }
    let is_it = |theirs: Option<&String>| theirs.is_some_and(|it| it == id || !is_topic_id(id));
    let sinks = cx.table.sinks().values();
    let sinks = sinks.filter(|sink| sink.topic == topic && is_it(sink.topic_id.as_ref()));
    let sources = cx.table.kafka_sources().values();
    let sources = sources.filter(|source| is_it(source.topic_ids.get(topic)));
    let mut users = sinks.map(|it| &it.namespace).chain(sources.map(|it| &it.namespace));
    let Some(user) = users.find(|user| *user != namespace) else { return Ok(()) };
    cx.depend_on(Dependency::KafkaUse(user.clone()));
    let message = format!("topic {topic} is used by a sink or source of another namespace");
    Err(Problem::new("TopicInUse", message))
}

fn topic_in_use(log: &str) -> Problem {
    Problem::new("TopicInUse", format!("topic {} is held by another Broker", topic_of(log)))
}
