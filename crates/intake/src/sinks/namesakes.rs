//! Remembering which of a template's topics are Brokers' logs, and which only share their names.

use std::time::Duration;

use dashmap::DashMap;
use switchyard_model::Revision;
use tokio::time::Instant;

const LIFETIME: Duration = Duration::from_secs(10);

/// Holds only names of Brokers' topics, so no sender can make it grow.
pub(super) struct Namesakes(DashMap<String, (Revision, Instant, bool)>);

impl Default for Namesakes {
    /// With the fewest shards, since every sink has one and most stay empty.
    fn default() -> Self {
        Self(DashMap::with_shard_amount(2))
    }
}

impl Namesakes {
    /// An answer lapses with its revision, since the next may give the topic to a Broker.
    pub(super) fn get(&self, topic: &str, revision: Revision) -> Option<bool> {
        let (known_for, asked, is_a_log) = *self.0.get(topic)?;
        (known_for == revision && asked.elapsed() < LIFETIME).then_some(is_a_log)
    }

    pub(super) fn insert(&self, topic: &str, revision: Revision, is_a_log: bool) {
        self.0.retain(|_, (known_for, ..)| *known_for == revision);
        self.0.insert(topic.into(), (revision, Instant::now(), is_a_log));
    }
}
