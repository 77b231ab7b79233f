//! Keeping a source out of another's place in a consumer group. Whoever has a route was first.

use serde_json::Value;
use switchyard_model::{Access, SourceRoute};
use switchyard_resources::{KafkaSource, ObjectMeta};

use crate::runtime::{Dependency, Lookup, Verdict};
use crate::shared::kafka::connections::share_an_address;
use crate::shared::kafka::probe::group_in_use;

/// Refuses a topic that another source reads in the same group, at one of the same addresses.
/// Gives the IDs of such topics, by which the probe knows them at any other address.
pub(super) fn check_group_is_free(cx: &Lookup, plan: &SourceRoute) -> Verdict<Vec<String>> {
    let sources = cx.table.kafka_sources();
    // Should two routes come to clash, as when a topic is made anew, only one gives way.
    let outranks = |other: &SourceRoute| {
        plan.uid < other.uid && sources.get(&plan.uid).is_some_and(|own| clash(own, other))
    };
    let mut taken = Vec::new();
    for other in sources.values().filter(|it| it.group == plan.group && it.uid != plan.uid) {
        cx.depend_on(Dependency::KafkaUse(other.namespace.clone()));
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
pub(super) fn partners_in_group(cx: &Lookup, plan: &SourceRoute) -> Vec<(Access, Vec<String>)> {
    let sources = cx.table.kafka_sources();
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

/// Sources may share a group as long as their topics differ, since offsets are kept by topic.
fn clash(a: &SourceRoute, b: &SourceRoute) -> bool {
    let share_a_name = a.topics.iter().any(|topic| b.topics.contains(topic));
    let share_an_id = a.topic_ids.iter().any(|(topic, id)| b.topic_ids.get(topic) == Some(id));
    a.group == b.group && (share_an_id || (share_a_name && share_an_address(&a.access, &b.access)))
}

/// The default group is named after the UID, so a restored source stays in its former one.
pub(super) fn follow_default_group(source: &mut Value, own: &str, former: &str) {
    let group = source.pointer_mut("/spec/consumerGroup");
    if let Some(group) = group.filter(|it| **it == default_group(own)) {
        *group = default_group(former).into();
    }
}

fn default_group(uid: &str) -> String {
    let metadata = ObjectMeta { uid: uid.into(), ..ObjectMeta::default() };
    KafkaSource { metadata, ..KafkaSource::default() }.group()
}
