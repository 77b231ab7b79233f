//! Taking a partition from its checkpoint, saving it, and giving it up.

use std::collections::BTreeSet;

use switchyard_filter::Slot;
use switchyard_routing::Revision;
use switchyard_storage::Offset;

use super::Engine;
use super::lane::Lane;
use crate::checkpoint::Checkpoint;
use crate::progress::Progress;

#[derive(Default)]
pub(super) struct Partition {
    /// The next offset to match.
    pub(super) head: Offset,
    /// The Triggers that have had a lane here since the last checkpoint.
    pub(super) lanes: BTreeSet<Slot>,
    /// The Triggers waiting for a catch-up read, and the last to have had its turn.
    pub(super) readers: BTreeSet<Slot>,
    pub(super) last_reader: Slot,
    /// Where the catch-up read under way starts.
    pub(super) reading: Option<Offset>,
    pub(super) draining: bool,
    /// Whether the stored checkpoint is out of date.
    pub(super) dirty: bool,
}

impl Engine {
    /// Starts on a partition. The engine must know every revision that the checkpoint does.
    pub(crate) fn adopt(&mut self, partition: u32, checkpoint: Option<Checkpoint>) {
        let ours = |saved: &Checkpoint| {
            saved.progress.broker == self.broker.uid
                && saved.progress.incarnation == self.broker.incarnation
        };
        let Checkpoint { progress, revision, lanes } = checkpoint.filter(ours).unwrap_or_default();
        self.partitions
            .insert(partition, Partition { head: progress.head, ..Partition::default() });
        for (uid, saved) in lanes {
            if let Some(&slot) = self.slots.get(&uid) {
                self.change_lane(slot, partition, |lane, _, _| *lane = Lane::restore(saved));
            }
        }
        let slots: Vec<Slot> = self.slots.values().copied().collect();
        self.apply_late_rules(partition, &slots, revision);
        self.skip_unwanted_start(partition);
    }

    pub(crate) fn head(&self, partition: u32) -> Option<Offset> {
        self.partitions.get(&partition).map(|owned| owned.head)
    }

    /// Starts no more attempts or reads on the partition.
    pub(crate) fn drain(&mut self, partition: u32) {
        if let Some(owned) = self.partitions.get_mut(&partition) {
            owned.draining = true;
        }
    }

    /// Forgets a partition, whose attempts have all had an outcome.
    pub(crate) fn release(&mut self, partition: u32) {
        let slots = self.partitions.get(&partition).map(|owned| owned.lanes.clone());
        for slot in slots.unwrap_or_default() {
            self.change_lane(slot, partition, |lane, _, _| *lane = Lane::default());
        }
        self.partitions.remove(&partition);
    }

    pub(crate) fn has_unsaved_changes(&self) -> bool {
        self.partitions.values().any(|owned| owned.dirty)
    }

    /// Has the next call to [`Engine::checkpoint`] give one, as after a save that failed.
    pub(crate) fn mark_unsaved(&mut self, partition: u32) {
        if let Some(owned) = self.partitions.get_mut(&partition) {
            owned.dirty = true;
        }
    }

    /// The partition's state, if it has changed since the last call.
    pub(crate) fn checkpoint(&mut self, partition: u32) -> Option<Checkpoint> {
        let owned = self.partitions.get_mut(&partition).filter(|owned| owned.dirty)?;
        owned.dirty = false;
        let mut lanes = Vec::new();
        let (mut rematch_from, mut oldest_revision) = (owned.head, self.revision);
        owned.lanes.retain(|&slot| {
            let Some(trigger) = self.triggers.get(slot) else { return false };
            let Some(lane) = trigger.lanes.get(&partition) else { return false };
            rematch_from = lane.unread.first().map_or(rematch_from, |s| s.from.min(rematch_from));
            oldest_revision = lane.unread.revisions().fold(oldest_revision, Revision::min);
            lanes.push((trigger.route.uid.clone(), lane.save()));
            true
        });
        let progress = Progress {
            broker: self.broker.uid.clone(),
            incarnation: self.broker.incarnation.clone(),
            revision: oldest_revision,
            head: owned.head,
            rematch_from,
        };
        Some(Checkpoint { progress, revision: self.revision, lanes })
    }
}
