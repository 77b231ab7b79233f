//! What Knative's Kafka broker leaves on an object: a Broker's class and topic, a Trigger's group.

use std::collections::BTreeMap;

use switchyard_model::Offset;
use switchyard_resources::{BROKER_CLASS, ObjectMeta, Trigger, from_value};

use super::destination::Lookup;
use crate::ControlConfig;
use crate::key::Key;

/// The status annotation that pins a Broker's topic.
pub(super) const PINNED_TOPIC: &str = "default.topic";
/// The status annotation that pins a Trigger's consumer group.
pub const PINNED_GROUP: &str = "group.id";
const TRIGGER_FINALIZER: &str = "kafka.triggers.eventing.knative.dev";

/// Whether Brokers of this class must take and deliver all that Knative's Kafka broker does.
pub(crate) fn is_knatives_class(class: Option<&str>) -> bool {
    matches!(class, Some("Kafka" | "KafkaNamespaced"))
}

impl ControlConfig {
    pub(super) fn class_of<'a>(&'a self, broker: &'a ObjectMeta) -> Option<&'a str> {
        let default = || self.kubernetes.as_ref()?.default_class.as_deref();
        broker.annotation(BROKER_CLASS).or_else(default)
    }
}

impl Lookup<'_> {
    /// The route answers for a Broker that is missing, so that no rule changes meanwhile.
    pub(super) fn is_on_knatives_class(&mut self, trigger: &Trigger) -> bool {
        let (namespace, name) = trigger.broker();
        let broker = self.object(Key::broker(namespace, name));
        match broker.and_then(|it| from_value::<ObjectMeta>(&it["metadata"]).ok()) {
            Some(metadata) => is_knatives_class(self.config.class_of(&metadata)),
            None => self.table.broker_named(namespace, name).is_some_and(|it| it.as_knative),
        }
    }
}

/// The consumer group in which Knative kept a Trigger's place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FormerGroup {
    pub(super) name: String,
    /// Otherwise the name is the one that old releases used, and the group may never have been.
    pinned: bool,
}

impl FormerGroup {
    pub(super) fn of(trigger: &Trigger) -> Option<Self> {
        if let Some(name) = trigger.status.annotations.get(PINNED_GROUP).filter(|it| !it.is_empty())
        {
            return Some(Self { name: name.clone(), pinned: true });
        }
        let was_knatives = trigger.metadata.finalizers.iter().any(|it| it == TRIGGER_FINALIZER);
        was_knatives.then(|| Self { name: trigger.metadata.uid.clone(), pinned: false })
    }

    /// Where to go on. A partition whose offset has expired, or is from an earlier topic of the
    /// same name, is read from its first record: a repeat is better than a loss.
    pub(super) fn resume(
        &self,
        committed: &BTreeMap<u32, Offset>,
        firsts: &[Offset],
        ends: &[Offset],
    ) -> Vec<Offset> {
        if committed.is_empty() && !self.pinned {
            return ends.to_vec();
        }
        let resume = |(partition, (first, end)): (u32, (&Offset, &Offset))| {
            *committed.get(&partition).filter(|offset| *offset <= end).unwrap_or(first)
        };
        (0..).zip(firsts.iter().zip(ends)).map(resume).collect()
    }
}

/// Adds the Trigger's pinned group to its new status annotations, since a rollback needs it.
pub(super) fn with_pinned_group(
    trigger: &Trigger,
    mut annotations: BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let pin = trigger.status.annotations.get_key_value(PINNED_GROUP);
    annotations.extend(pin.map(|(key, group)| (key.clone(), group.clone())));
    annotations
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_without_a_usable_offset_is_read_from_its_first_record() {
        let (firsts, ends) = ([2, 3, 4], [10, 10, 10]);
        let group = |pinned| FormerGroup { name: "g".into(), pinned };
        assert_eq!(group(true).resume(&[(0, 10), (1, 11)].into(), &firsts, &ends), [10, 3, 4]);
        assert_eq!(group(false).resume(&[(2, 7)].into(), &firsts, &ends), [2, 3, 7]);
        assert_eq!(group(true).resume(&BTreeMap::new(), &firsts, &ends), firsts);
        assert_eq!(group(false).resume(&BTreeMap::new(), &firsts, &ends), ends);
    }
}
