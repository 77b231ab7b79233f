//! Following revisions, including those that arrive after the head has passed their offsets.

use std::sync::Arc;

use imbl::ordmap::DiffItem;
use switchyard_filter::{Selection, Slot};
use switchyard_routing::{BrokerRoute, Revision, TriggerRoute, Triggers, Uid};

use super::Engine;
use super::trigger::Trigger;

/// The step from one routing table to a later one, for one Broker.
pub(crate) struct Update {
    pub(crate) broker: Arc<BrokerRoute>,
    revision: Revision,
    changed: Vec<(Arc<TriggerRoute>, Selection)>,
    deleted: Vec<Uid>,
}

impl Update {
    /// Compiles the filters of what changed, which is best done away from deliveries.
    pub(crate) fn between(
        known: &Triggers,
        current: &Triggers,
        broker: Arc<BrokerRoute>,
        revision: Revision,
    ) -> Self {
        let mut update = Self { broker, revision, changed: Vec::new(), deleted: Vec::new() };
        for difference in known.diff(current) {
            match difference {
                DiffItem::Add(_, route) | DiffItem::Update { new: (_, route), .. } => {
                    update.changed.push((route.clone(), Selection::compile(route)));
                }
                DiffItem::Remove(uid, _) => update.deleted.push(uid.clone()),
            }
        }
        update
    }
}

impl Engine {
    /// Applies an update. Returns the slots of deleted Triggers, whose attempts no longer count
    /// and must not be reported.
    pub(crate) fn update(&mut self, update: Update) -> Vec<Slot> {
        let had_triggers = !self.triggers.is_empty();
        let known = std::mem::replace(&mut self.revision, update.revision);
        self.broker = update.broker;
        let deleted = update.deleted.iter().filter_map(|uid| self.delete(uid)).collect();
        let changed: Vec<Slot> =
            update.changed.into_iter().map(|(route, rules)| self.put(route, rules)).collect();
        for partition in self.partitions.keys().copied().collect::<Vec<_>>() {
            self.apply_late_rules(partition, &changed, known);
            if !had_triggers {
                self.skip_unwanted_start(partition);
            }
        }
        deleted
    }

    /// Sends lanes back over what the head matched when it knew only revision `known`.
    pub(super) fn apply_late_rules(&mut self, partition: u32, changed: &[Slot], known: Revision) {
        let Some(head) = self.head(partition) else { return };
        for &slot in changed {
            let rules = &self.triggers[slot].route.rules;
            let unheard = rules.iter().filter(|version| version.revision > known);
            let Some(from) = unheard.map(|version| version.start(partition)).min() else {
                continue;
            };
            let is_new = rules.iter().all(|version| version.revision > known);
            self.mark_unsaved(partition);
            if from < head {
                self.change_lane(slot, partition, |lane, _, _| {
                    if is_new && lane.is_at_head() {
                        lane.unread.fall_behind(from);
                    } else {
                        lane.unread.look_again(from..head, known);
                    }
                });
            }
        }
    }

    /// Moves the head past records from before any Trigger began, as an external topic has.
    pub(super) fn skip_unwanted_start(&mut self, partition: u32) {
        let firsts = self.triggers.iter().filter_map(|(_, trigger)| trigger.route.rules.first());
        if let Some(start) = firsts.map(|version| version.start(partition)).min()
            && let Some(owned) = self.partitions.get_mut(&partition)
        {
            owned.head = owned.head.max(start);
        }
    }

    fn put(&mut self, route: Arc<TriggerRoute>, selection: Selection) -> Slot {
        let slot = *self.slots.entry(route.uid.clone()).or_insert_with(|| {
            let account = self.budget.open_account(&route.namespace);
            self.triggers.insert(Trigger::new(route.clone(), account))
        });
        self.triggers[slot].route = route;
        self.matcher.insert(slot, selection);
        self.touch(slot);
        slot
    }

    fn delete(&mut self, uid: &Uid) -> Option<Slot> {
        let slot = self.slots.remove(uid)?;
        self.set_timer(slot, None);
        self.matcher.remove(slot);
        for partition in self.triggers.remove(slot).lanes.into_keys() {
            self.mark_unsaved(partition);
        }
        Some(slot)
    }
}
