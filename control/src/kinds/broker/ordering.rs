//! Why a Broker with an ordered Trigger gains no partitions: keys would move to other partitions,
//! where their new events could overtake the old.

use switchyard_model::Uid;
use switchyard_resources::{DeliveryOrder, Pacing, Trigger};

use crate::key::Key;
use crate::runtime::Lookup;

/// The annotation of a Broker's status that gives the partitions of its log.
pub(crate) const PRESENT_PARTITIONS: &str = "default.topic.partitions";

pub(crate) fn is_ordered(trigger: &Trigger) -> bool {
    Pacing::lenient(&trigger.metadata).order != DeliveryOrder::Unordered
}

pub(crate) fn refusal(present: u32, wanted: u32, trigger: &str) -> String {
    format!(
        "partitions cannot go from {present} to {wanted} while Trigger {trigger} is ordered, \
         since keys would move; let its backlog drain and remove its order first"
    )
}

/// Goes by the objects, since the route of a Trigger that cannot deliver does not tell.
pub(super) fn ordered_trigger(cx: &Lookup, broker: &Uid) -> Option<Key> {
    let routes = cx.table.triggers_of(broker);
    let live = routes.values().filter(|route| !route.deleted);
    live.map(|route| Key::trigger(&route.namespace, &route.name))
        .find(|key| cx.peek(key).is_some_and(|it| is_ordered(&it)))
}
