//! Owning a partition, from its grant through its checkpoints to its release.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use switchyard_delivery::clock::Millis;
use switchyard_model::Feature;
use switchyard_storage::{Checkpoints, Found, Grant, HeadReader, StorageError};
use tokio::task::yield_now;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Worker;
use super::errands::{self, Claim, Head, News, TenureId};

/// How long attempts in flight may take once a partition is revoked.
const DRAIN_DEADLINE: Millis = 10_000;
/// How long after that the last checkpoint may take.
const LAST_SAVE_DEADLINE: Millis = 10_000;

pub(super) struct Tenure {
    pub(super) id: TenureId,
    checkpoints: Arc<dyn Checkpoints>,
    revoked: CancellationToken,
    release: DropGuard,
    /// Ends the read at the head, so that it starts again from where the head now is.
    pub(super) interrupt: CancellationToken,
    saving: bool,
    pub(super) storing_junk: bool,
    /// A later owner has been here, so the partition must be claimed afresh.
    fenced: bool,
    /// Set once revoked.
    pub(super) drain_deadline: Option<Millis>,
}

impl Worker {
    pub(super) fn begin_tenure(&mut self, claim: Claim) {
        let Grant { partition, head, checkpoints, revoked, release, .. } = claim.grant;
        self.end_tenure(partition);
        self.serial += 1;
        let id = TenureId { partition, serial: self.serial };
        let revocation = revoked.clone().cancelled_owned();
        self.errands.push(revocation.map(move |()| News::Revoked(id)).boxed());
        let tenure = Tenure {
            id,
            checkpoints,
            revoked,
            release,
            interrupt: CancellationToken::new(),
            saving: false,
            storing_junk: false,
            fenced: false,
            drain_deadline: None,
        };
        self.tenures.insert(partition, tenure);
        self.engine.adopt(partition, claim.checkpoint, self.services.clock.now());
        self.on_head(Head { tenure: id, reader: head, found: None });
    }

    pub(super) fn tenure(&mut self, id: TenureId) -> Option<&mut Tenure> {
        self.tenures.get_mut(&id.partition).filter(|tenure| tenure.id == id)
    }

    pub(super) fn on_head(&mut self, Head { tenure: id, reader, found }: Head) {
        let Some(tenure) = self.tenure(id).filter(|tenure| tenure.drain_deadline.is_none()) else {
            return;
        };
        if tenure.fenced {
            return self.regrant(id.partition, reader).into_iter().for_each(|it| self.claim(it));
        }
        if tenure.interrupt.is_cancelled() {
            tenure.interrupt = CancellationToken::new();
        }
        let interrupt = tenure.interrupt.clone();
        if let Some(Found::Cut(cut)) = found {
            return self.on_cut(id.partition, reader, cut.at, cut.epoch);
        }
        if let Some(Found::Records(mut batch)) = found {
            if let Some(epoch) = self.engine.finds_cut_at(id.partition, &batch) {
                return self.on_cut(id.partition, reader, batch.start, Some(epoch));
            }
            let (started, engine) = (Instant::now(), &mut self.engine);
            let matches =
                self.effort.in_slice(|pause| engine.on_head(id.partition, &mut batch, pause));
            matches.report(self.engine.broker(), started);
            if !batch.records.is_empty() {
                let rest =
                    News::Head(Head { tenure: id, reader, found: Some(Found::Records(batch)) });
                return self.errands.push(yield_now().map(|()| rest).boxed());
            }
        }
        self.store_junk(id);
        if let Some(head) = self.engine.position(id.partition) {
            let reading =
                errands::read_head(id, self.engine.broker().clone(), reader, head, interrupt);
            self.start_read(reading);
        }
    }

    pub(super) fn on_revoked(&mut self, id: TenureId, now: Millis) {
        let Some(tenure) = self.tenure(id) else { return };
        tenure.drain_deadline = Some(now + DRAIN_DEADLINE);
        tenure.interrupt.cancel();
        self.engine.drain(id.partition);
    }

    pub(super) fn on_saved(&mut self, id: TenureId, result: Result<(), StorageError>) {
        let Some(tenure) = self.tenure(id) else { return };
        tenure.saving = false;
        match result {
            Ok(()) => {}
            Err(StorageError::Fenced | StorageError::NoSuchLog(_)) => {
                tenure.fenced = true;
                tenure.interrupt.cancel();
            }
            Err(_) => self.engine.mark_unsaved(id.partition),
        }
    }

    /// Starts saving the partition if it has changed. Returns whether a save is under way.
    pub(super) fn save(&mut self, partition: u32) -> bool {
        let Some(tenure) = self.tenures.get_mut(&partition) else { return false };
        if !tenure.saving
            && !tenure.fenced
            && let Some(mut checkpoint) =
                self.engine.checkpoint(partition, self.services.clock.now())
        {
            self.backlogs.update(partition, &checkpoint.report);
            if !self.services.routes.current().allows(Feature::LogCuts) {
                checkpoint.keep_to_version_2();
            }
            tenure.saving = true;
            let checkpoints = tenure.checkpoints.clone();
            let saving = errands::save(tenure.id, self.log.clone(), checkpoints, checkpoint);
            self.errands.push(saving.boxed());
        }
        tenure.saving
    }

    /// Gives up each revoked partition once its attempts have ended and it is saved.
    pub(super) fn advance_drains(&mut self, now: Millis) {
        let draining = self.tenures.iter().filter_map(|(&p, t)| Some((p, t.drain_deadline?)));
        for (partition, deadline) in draining.collect::<Vec<_>>() {
            if now >= deadline {
                self.postpone(|ticket| ticket.is_on(partition));
            }
            let is_busy = self.attempts.any_on(partition) || self.tenures[&partition].storing_junk;
            let finished = !is_busy && !self.save(partition);
            if finished || now >= deadline + LAST_SAVE_DEADLINE {
                self.end_tenure(partition);
            }
        }
    }

    /// Ends the tenure, and gives its grant for the next.
    pub(super) fn regrant(&mut self, partition: u32, head: Box<dyn HeadReader>) -> Option<Grant> {
        let Tenure { checkpoints, revoked, release, .. } = self.end_tenure(partition)?;
        Some(Grant { log: self.log.to_string(), partition, head, checkpoints, revoked, release })
    }

    fn end_tenure(&mut self, partition: u32) -> Option<Tenure> {
        let tenure = self.tenures.remove(&partition)?;
        tenure.interrupt.cancel();
        self.postpone(|ticket| ticket.is_on(partition));
        self.engine.release(partition);
        self.backlogs.release(partition);
        Some(tenure)
    }
}
