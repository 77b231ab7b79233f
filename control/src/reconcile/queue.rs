//! Which objects need reconciling, and which of them depend on what.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::key::Key;

#[derive(Default)]
pub(super) struct WorkQueue {
    /// Policies, Brokers, sinks, sources and Triggers: each sees those before it as they are now.
    by_kind: [VecDeque<Key>; 5],
    queued: HashSet<Key>,
    dependencies: HashMap<Key, Vec<Key>>,
    dependents: HashMap<Key, HashSet<Key>>,
}

impl WorkQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.queued.contains(key)
    }

    /// Queues a reconciled object, unless it is already waiting.
    pub(super) fn push(&mut self, key: Key) {
        if self.queued.insert(key.clone()) {
            let earlier = [
                key.is_event_policy(),
                key.is_broker(),
                key.is_kafka_sink(),
                key.is_kafka_source(),
            ];
            let rank = earlier.iter().position(|is| *is).unwrap_or(earlier.len());
            self.by_kind[rank].push_back(key);
        }
    }

    pub(super) fn pop(&mut self) -> Option<Key> {
        let key = self.by_kind.iter_mut().find_map(VecDeque::pop_front)?;
        self.queued.remove(&key);
        Some(key)
    }

    pub(super) fn dependents_of(&self, key: &Key) -> Vec<Key> {
        self.dependents.get(key).into_iter().flatten().cloned().collect()
    }

    pub(super) fn push_dependents_of(&mut self, key: &Key) {
        self.dependents_of(key).into_iter().for_each(|dependent| self.push(dependent));
    }

    /// Replaces the objects, present or not, that `key` was last worked out from.
    pub(super) fn set_dependencies(&mut self, key: &Key, dependencies: Vec<Key>) {
        for old in self.dependencies.remove(key).unwrap_or_default() {
            if let Some(dependents) = self.dependents.get_mut(&old)
                && dependents.remove(key)
                && dependents.is_empty()
            {
                self.dependents.remove(&old);
            }
        }
        for new in &dependencies {
            self.dependents.entry(new.clone()).or_default().insert(key.clone());
        }
        if !dependencies.is_empty() {
            self.dependencies.insert(key.clone(), dependencies);
        }
    }
}
