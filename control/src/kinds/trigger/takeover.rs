//! What Knative's Kafka broker leaves on a Trigger: the consumer group that holds its place.

use std::collections::BTreeMap;

use switchyard_model::Offset;
use switchyard_resources::{ObjectMeta, Trigger, from_value};

use crate::key::Key;
use crate::kinds::broker::has_knatives_class;
use crate::runtime::Lookup;

/// The status annotation that pins a Trigger's consumer group.
pub const PINNED_GROUP: &str = "group.id";
const TRIGGER_FINALIZER: &str = "kafka.triggers.eventing.knative.dev";

/// The route answers for a Broker that is missing, so that no rule changes meanwhile.
pub(super) fn is_on_knatives_class(lookup: &Lookup, trigger: &Trigger) -> bool {
    let (namespace, name) = trigger.broker();
    let broker = lookup.object(Key::broker(namespace, name));
    match broker.and_then(|it| from_value::<ObjectMeta>(&it["metadata"]).ok()) {
        Some(metadata) => has_knatives_class(&lookup.config, &metadata),
        None => lookup.table.broker_named(namespace, name).is_some_and(|it| it.as_knative),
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
