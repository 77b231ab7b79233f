//! Keeping one namespace from taking the process's Kafka connections, and one cluster its calls.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use switchyard_model::{Access, RoutingTable};
use switchyard_resources::Kind;
use tokio::sync::Semaphore;

use crate::key::Key;
use crate::runtime::{Dependency, Lookup, Problem, Runtime, Verdict};

/// For each namespace, of a pool that all share.
const MAX_CONNECTIONS: usize = 32;

/// Holds the connections that the controller itself uses, by object. Routes tell of the others.
#[derive(Default)]
pub(crate) struct ConnectionLimit(HashMap<Key, Access>);

impl ConnectionLimit {
    pub(crate) fn set(&mut self, runtime: &mut Runtime, key: &Key, access: Option<&Access>) {
        let former = match access {
            Some(access) => self.0.insert(key.clone(), access.clone()),
            None => self.0.remove(key),
        };
        if former.is_some_and(|former| Some(&former) != access) {
            runtime.queue.wake(&Dependency::KafkaUse(key.namespace().into()));
        }
    }

    pub(crate) fn check_room_for(&self, cx: &Lookup, key: &Key, access: &Access) -> Verdict {
        if self.0.get(key) == Some(access) {
            return Ok(());
        }
        let mut others = HashSet::new();
        for (holder, held) in self.connections_of(&cx.table, key.namespace()) {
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
        cx.depend_on(Dependency::KafkaUse(key.namespace().into()));
        let message = format!(
            "the namespace already uses {MAX_CONNECTIONS} different pairs of bootstrap servers \
             and credentials, which is the limit"
        );
        Err(Problem::new("TooManyConnections", message))
    }

    fn connections_of<'a>(
        &'a self,
        table: &'a RoutingTable,
        namespace: &'a str,
    ) -> impl Iterator<Item = (Key, &'a Access)> {
        let sinks = table.sinks().values();
        let sinks = sinks.map(|it| (Kind::KafkaSink, &it.namespace, &it.name, &it.access));
        let sources = table.kafka_sources().values();
        let sources = sources.map(|it| (Kind::KafkaSource, &it.namespace, &it.name, &it.access));
        let brokers = table.brokers().values().filter_map(|it| {
            Some((Kind::Broker, &it.namespace, &it.name, &it.cluster.as_ref()?.access))
        });
        let routed = sinks.chain(sources).chain(brokers).filter(move |it| it.1 == namespace);
        let routed = routed.map(|(kind, at, name, access)| (Key::of_kind(kind, at, name), access));
        let tried = self.0.iter().filter(move |(key, _)| key.namespace() == namespace);
        routed.chain(tried.map(|(key, access)| (key.clone(), access)))
    }
}

/// `N` turns for each cluster and credential apart, so that a dead one takes none from another.
#[derive(Default)]
pub(crate) struct Turns<const N: usize>(Mutex<HashMap<Access, Weak<Semaphore>>>);

impl<const N: usize> Turns<N> {
    pub(crate) fn of(&self, access: &Access) -> Arc<Semaphore> {
        let mut all = self.0.lock();
        all.get(access).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(N));
            all.retain(|_, turns| turns.strong_count() > 0);
            all.insert(access.clone(), Arc::downgrade(&turns));
            turns
        })
    }
}

pub(crate) fn share_an_address(a: &Access, b: &Access) -> bool {
    a.bootstrap.iter().any(|address| b.bootstrap.contains(address))
}
