//! Owning a partition, from its grant to its release.

use futures_util::FutureExt;
use switchyard_delivery::clock::Millis;
use switchyard_storage::Grant;

use super::events::{ClaimedPartition, OwnershipId, WorkerEvent};
use super::partitions::OwnedPartition;
use super::{Worker, storage_calls};

/// How long attempts in flight may take once a partition is revoked.
const DRAIN_DEADLINE: Millis = 10_000;
/// How long after that the last checkpoint may take.
const LAST_SAVE_DEADLINE: Millis = 10_000;

impl Worker {
    pub(super) fn claim(&mut self, grant: Grant) {
        self.calls.push(storage_calls::claim(self.shared.services.clone(), grant).boxed());
    }

    pub(super) fn adopt(&mut self, ClaimedPartition { grant, checkpoint }: ClaimedPartition) {
        self.release(grant.partition);
        let revoked = grant.revoked.clone().cancelled_owned();
        let head = self.partitions.insert(grant);
        let id = head.id;
        self.calls.push(revoked.map(move |()| WorkerEvent::Revoked(id)).boxed());
        self.engine.adopt(id.partition, checkpoint, self.now());
        self.on_head(head);
    }

    pub(super) fn on_revoked(&mut self, id: OwnershipId, now: Millis) {
        let Some(owned) = self.partitions.get(id) else { return };
        owned.drain_deadline = Some(now + DRAIN_DEADLINE);
        owned.interrupt.cancel();
        self.engine.drain(id.partition);
    }

    /// Gives up each revoked partition once its attempts have ended and it is saved.
    pub(super) fn advance_drains(&mut self, now: Millis) {
        let draining = (self.partitions.iter()).filter_map(|it| {
            Some((it.id.partition, it.drain_deadline?, it.storing_invalid_records))
        });
        for (partition, deadline, is_storing) in Vec::from_iter(draining) {
            if now >= deadline {
                self.postpone(|ticket| ticket.is_on(partition));
            }
            let is_busy = is_storing
                || self.attempts.any_on(partition)
                || self.partitions.save(partition, &mut self.engine, &self.calls, now);
            if !is_busy || now >= deadline + LAST_SAVE_DEADLINE {
                self.release(partition);
            }
        }
    }

    /// Dropping the result lets the partition go to its next owner.
    pub(super) fn release(&mut self, partition: u32) -> Option<OwnedPartition> {
        let owned = self.partitions.remove(partition)?;
        self.postpone(|ticket| ticket.is_on(partition));
        self.engine.release(partition);
        Some(owned)
    }
}
