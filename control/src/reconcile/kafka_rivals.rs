//! Keeping a newcomer from taking what another object has: a topic, a consumer group, or the
//! process's connections. Whoever has a route was first.

use std::collections::HashSet;

use switchyard_model::{Access, SourceRoute};

use super::Reconciler;
use super::probe::group_in_use;
use super::status::{Problem, Verdict};
use crate::key::Key;

/// For each namespace, of a pool that all share.
const MAX_CONNECTIONS: usize = 32;

impl Reconciler {
    /// Refuses a new Broker the topic, with this ID, that another namespace writes or reads.
    pub(super) fn check_topic_is_free(
        &self,
        namespace: &str,
        (topic, id): (&str, &str),
        dependencies: &mut Vec<Key>,
    ) -> Verdict {
        let is_it = |theirs: Option<&String>| {
            theirs.is_some_and(|theirs| theirs == id || !switchyard_model::is_topic_id(id))
        };
        let sinks = self.table.sinks().values();
        let sinks = sinks.filter(|sink| sink.topic == topic && is_it(sink.topic_id.as_ref()));
        let sources = self.table.kafka_sources().values();
        let sources = sources.filter(|source| is_it(source.topic_ids.get(topic)));
        let mut users = sinks.map(|it| &it.namespace).chain(sources.map(|it| &it.namespace));
        let Some(user) = users.find(|user| *user != namespace) else { return Ok(()) };
        dependencies.push(holdings_key(user));
        let message = format!("topic {topic} is used by a sink or source of another namespace");
        Err(Problem::new("TopicInUse", message))
    }

    /// Refuses a topic that another source reads in the same group, at one of the same addresses.
    /// Gives the IDs of such topics, by which the probe knows them at any other address.
    pub(super) fn check_group_is_free(
        &self,
        plan: &SourceRoute,
        dependencies: &mut Vec<Key>,
    ) -> Verdict<Vec<String>> {
        let sources = self.table.kafka_sources();
        // Should two routes come to clash, as when a topic is made anew, only one gives way.
        let outranks = |other: &SourceRoute| {
            plan.uid < other.uid && sources.get(&plan.uid).is_some_and(|own| clash(own, other))
        };
        let mut taken = Vec::new();
        for other in sources.values().filter(|it| it.group == plan.group && it.uid != plan.uid) {
            dependencies.push(holdings_key(&other.namespace));
            if outranks(other) {
                continue;
            }
            if clash(plan, other) {
                return Err(group_in_use(&plan.group));
            }
            taken.extend(plan.topics.iter().filter_map(|it| other.topic_ids.get(it)).cloned());
        }
        Ok(taken)
    }

    /// The sources with other credentials in the group, while `plan` has topics to bring to it.
    pub(super) fn partners_in_group(&self, plan: &SourceRoute) -> Vec<(Access, Vec<String>)> {
        let sources = self.table.kafka_sources();
        if sources.get(&plan.uid).is_some_and(|stored| stored.topics == plan.topics) {
            return Vec::new();
        }
        let partners = sources.values().filter(|other| {
            other.uid != plan.uid
                && other.group == plan.group
                && other.access.credentials != plan.access.credentials
                && share_an_address(&other.access, &plan.access)
        });
        partners.map(|other| (other.access.clone(), other.topics.clone())).collect()
    }

    /// Refuses the object at `key` a connection that would be one too many for its namespace.
    pub(super) fn check_room_for(
        &self,
        key: &Key,
        access: &Access,
        dependencies: &mut Vec<Key>,
    ) -> Verdict {
        if self.ends.probed_access(key) == Some(access) {
            return Ok(());
        }
        let mut others = HashSet::new();
        for (holder, held) in self.connections_of(key.namespace()) {
            if held == access {
                return Ok(());
            }
            if holder != *key {
                others.insert(held);
            }
        }
        if others.len() < MAX_CONNECTIONS {
            return Ok(());
        }
        dependencies.push(holdings_key(key.namespace()));
        let message = format!(
            "the namespace already uses {MAX_CONNECTIONS} different pairs of bootstrap servers \
             and credentials, which is the limit"
        );
        Err(Problem::new("TooManyConnections", message))
    }

    /// Those of routes, and those that are only being tried.
    fn connections_of(&self, namespace: &str) -> impl Iterator<Item = (Key, &Access)> {
        let sinks = self.table.sinks().values().filter(move |it| it.namespace == namespace);
        let sinks = sinks.map(|it| (Key::kafka_sink(&it.namespace, &it.name), &it.access));
        let sources = self.table.kafka_sources().values();
        let sources = (sources.filter(move |it| it.namespace == namespace))
            .map(|it| (Key::kafka_source(&it.namespace, &it.name), &it.access));
        let brokers = self.table.brokers().values().filter(move |it| it.namespace == namespace);
        let brokers = brokers.filter_map(|it| {
            let access = &it.cluster.as_ref()?.access;
            Some((Key::broker(&it.namespace, &it.name), access))
        });
        let wanted = self.brokers.iter().filter_map(|(key, state)| {
            Some((key, &state.log.wanted.as_ref()?.cluster.as_ref()?.access))
        });
        let tried = self.ends.probed_accesses().chain(wanted);
        let tried = tried.filter(move |(key, _)| key.namespace() == namespace);
        sinks.chain(sources).chain(brokers).chain(tried.map(|(key, it)| (key.clone(), it)))
    }

    /// Has those that gave way to something in this namespace look again.
    pub(super) fn wake_rivals(&mut self, namespace: &str) {
        self.queue.push_dependents_of(&holdings_key(namespace));
    }
}

/// Stands among dependencies for the topics, groups and connections that a namespace has.
fn holdings_key(namespace: &str) -> Key {
    Key::parse(&format!("/holdings//{namespace}"))
}

pub(super) fn share_an_address(a: &Access, b: &Access) -> bool {
    a.bootstrap.iter().any(|address| b.bootstrap.contains(address))
}

/// Sources may share a group as long as their topics differ, since offsets are kept by topic.
fn clash(a: &SourceRoute, b: &SourceRoute) -> bool {
    let share_a_name = a.topics.iter().any(|topic| b.topics.contains(topic));
    let share_an_id = a.topic_ids.iter().any(|(topic, id)| b.topic_ids.get(topic) == Some(id));
    a.group == b.group && (share_an_id || (share_a_name && share_an_address(&a.access, &b.access)))
}
