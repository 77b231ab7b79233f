//! Whether a Broker may have the existing topic that it names.

use switchyard_model::{BrokerRoute, Placement, topic_of};
use switchyard_resources::{Broker, GROUP};

use super::Reconciler;
use super::log_plan::LogPlan;
use super::placement::is_home;
use super::status::{Problem, Verdict};
use super::takeover::PINNED_TOPIC;
use crate::key::{Key, prefix};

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

impl Reconciler {
    /// A tenant's own login is for Kafka's ACLs to judge. One that it borrows, the installation's
    /// or a shared ConfigMap's, can read every tenant's topics. A `route` settles the matter only
    /// for the login that it was made with.
    pub(super) fn check_right_to_topic(
        &self,
        namespace: &str,
        plan: &LogPlan,
        route: Option<&BrokerRoute>,
        dependencies: &mut Vec<Key>,
    ) -> Verdict {
        let before = route.map(|route| Login::of(route.cluster.as_deref()));
        let login = Login::of(plan.cluster.as_deref());
        if before == Some(login) {
            return Ok(());
        }
        let (topic, rights) = (topic_of(&plan.log.name), &self.config.topic_grants);
        // In Kubernetes no tenant can write a status, so a pin is a controller's word. It does not
        // let a tenant trade its own login for a stronger one.
        let had_own =
            matches!(before, Some(Login::Secret { namespace: it, .. }) if it == namespace);
        let is_vouched_for = plan.adopted && self.config.kubernetes.is_some() && !had_own;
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
        let Some(owner) = self.pinned_elsewhere(namespace, plan) else { return Ok(()) };
        dependencies.push(owner);
        Err(Problem::new("TopicInUse", format!("topic {topic} is held by another Broker")))
    }

    /// A Broker of another namespace that has the topic but is not, or not yet, ours to route.
    fn pinned_elsewhere(&self, namespace: &str, plan: &LogPlan) -> Option<Key> {
        let servers = plan.cluster.as_ref().map(|it| it.access.servers());
        let servers = servers.or(self.config.kafka_bootstrap.clone())?;
        let pins_it = |broker: Broker| {
            let pins = &broker.status.annotations;
            pins.get(PINNED_TOPIC).is_some_and(|pinned| pinned == topic_of(&plan.log.name))
                && pins.get("bootstrap.servers").is_none_or(|theirs| is_home(theirs, &servers))
        };
        let mut brokers = self.resources.keys(&prefix(GROUP, "brokers", None)).into_iter();
        brokers.find(|key| {
            key.namespace() != namespace
                && self.table.broker_named(key.namespace(), key.name()).is_none()
                && self.read(key).ok().flatten().is_some_and(pins_it)
        })
    }
}
