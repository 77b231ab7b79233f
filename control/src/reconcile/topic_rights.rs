//! Whether a new Broker may have the existing topic that it names.

use switchyard_resources::{Broker, GROUP};
use switchyard_storage::topic_of;

use super::Reconciler;
use super::log_plan::LogPlan;
use super::placement::is_home;
use super::status::{Problem, Verdict};
use super::takeover::PINNED_TOPIC;
use crate::key::{Key, prefix};

impl Reconciler {
    /// A tenant's own login is for Kafka's ACLs to judge. One that it borrows, the installation's
    /// or a shared ConfigMap's, can read every tenant's topics.
    pub(super) fn check_right_to_topic(
        &self,
        namespace: &str,
        plan: &LogPlan,
        dependencies: &mut Vec<Key>,
    ) -> Verdict {
        let (topic, rights) = (topic_of(&plan.log.name), &self.config.topic_grants);
        // In Kubernetes no tenant can write a status, so a pin is a controller's word.
        if (plan.adopted && self.config.kubernetes.is_some()) || rights.cover(namespace, topic) {
            return Ok(());
        }
        let needs_grant = match &plan.cluster {
            None => rights.installation_logs_in || !rights.grants.is_empty(),
            Some(cluster) => cluster.secret.as_ref().is_some_and(|(home, _)| home != namespace),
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
