//! Topic names that any number of routes may share.

use imbl::HashMap;

/// How many routes use each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Topics(HashMap<String, usize>);

impl Topics {
    pub(crate) fn contains(&self, topic: &str) -> bool {
        self.0.contains_key(topic)
    }

    pub(crate) fn add(&mut self, topic: &str) {
        *self.0.entry(topic.into()).or_default() += 1;
    }

    pub(crate) fn remove(&mut self, topic: &str) {
        if let Some(count @ 2..) = self.0.remove(topic) {
            self.0.insert(topic.into(), count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{BrokerRoute, Change, RoutingTable};

    #[test]
    fn a_topic_is_reserved_by_its_prefix_or_while_any_broker_has_it() {
        let mut table = RoutingTable::default();
        for uid in ["a", "b", "b"] {
            let route = BrokerRoute { uid: uid.into(), log: "orders".into(), ..Default::default() };
            table.apply(Change::PutBroker(route.into()));
        }
        for topic in ["yard.revisions", "__consumer_offsets", "orders"] {
            assert!(table.is_reserved_topic("yard", topic), "{topic}");
        }
        for topic in ["yard", "yard-metrics", "_a", "orders2"] {
            assert!(!table.is_reserved_topic("yard", topic), "{topic}");
        }
        table.apply(Change::DeleteBroker("a".into()));
        assert!(table.is_reserved_topic("yard", "orders"));
        table.apply(Change::DeleteBroker("b".into()));
        assert!(!table.is_reserved_topic("yard", "orders"));
    }
}
