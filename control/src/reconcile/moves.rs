//! Taking replays and skips from their journal into the Triggers' routes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use switchyard_routing::{MOVES_JOURNAL, MoveRequest};
use switchyard_storage::{Offset, Result, Storage};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Reconciler;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Journal entries, and whom to tell once the revision that holds them is stored.
pub(super) type Requests = (Vec<(Offset, Bytes)>, oneshot::Sender<()>);

pub(super) struct Inbox {
    pub(super) requests: mpsc::Receiver<Requests>,
    staged: Option<oneshot::Sender<()>>,
    _reader: AbortOnDropHandle<()>,
}

impl Inbox {
    pub(super) fn open(storage: Arc<dyn Storage>) -> Self {
        let (sender, requests) = mpsc::channel(1);
        let reader = tokio::spawn(async move {
            while let Err(error) = hand_over(&*storage, &sender).await {
                tracing::warn!(%error, "cannot read replays and skips; trying again");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
        Self { requests, staged: None, _reader: AbortOnDropHandle::new(reader) }
    }

    /// All that was staged is stored, so the journal can let go of it.
    pub(super) fn acknowledge(&mut self) {
        if let Some(stored) = self.staged.take() {
            let _ = stored.send(());
        }
    }
}

/// Returns `Ok` when the reconciler has gone.
async fn hand_over(storage: &dyn Storage, reconciler: &mpsc::Sender<Requests>) -> Result<()> {
    let journal = storage.journal(MOVES_JOURNAL).await?;
    let mut next = 0;
    loop {
        let entries = journal.read_from(next).await?;
        next = entries.last().map_or(next, |(offset, _)| offset + 1);
        let (stored, is_stored) = oneshot::channel();
        if reconciler.send((entries, stored)).await.is_err() || is_stored.await.is_err() {
            return Ok(());
        }
        if let Err(error) = journal.truncate(next).await {
            tracing::warn!(%error, "cannot truncate the journal of replays and skips");
        }
    }
}

impl Reconciler {
    pub(super) fn stage_moves(&mut self, (entries, stored): Requests) {
        let revision = self.revisions.next_revision();
        for (offset, entry) in entries {
            match MoveRequest::decode(&entry) {
                Ok(request) => {
                    let changes = request.changes(offset + 1, revision, &self.table);
                    changes.into_iter().for_each(|change| self.stage(change));
                }
                Err(error) => tracing::error!(offset, %error, "dropped a replay or skip"),
            }
        }
        self.moves.staged = Some(stored);
    }
}
