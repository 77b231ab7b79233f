//! Taking replays and skips from their journal into the Triggers' routes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use switchyard_model::{Change, Offset};
use switchyard_revisions::{Routes, decode_move, open_moves};
use switchyard_storage::{Result, Storage};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Reconciler;
use crate::key::Key;

const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// Requests are taken in order, so one Trigger's edits must not hold up all others for long.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

/// Journal entries, and whom to tell once the revision that holds them is stored.
pub(super) type Requests = (Vec<(Offset, Bytes)>, oneshot::Sender<()>);

pub(super) struct Inbox {
    pub(super) requests: mpsc::Receiver<Requests>,
    /// The Triggers whose edit waits for end offsets.
    pub(super) editing: HashSet<Key>,
    /// With the time when they are staged at the latest. No more come before these are stored.
    held: Option<(Instant, Requests)>,
    staged: Option<oneshot::Sender<()>>,
    _reader: AbortOnDropHandle<()>,
}

impl Inbox {
    pub(super) fn open(storage: Arc<dyn Storage>, routes: Routes) -> Self {
        let (sender, requests) = mpsc::channel(1);
        let reader = tokio::spawn(async move {
            while let Err(error) = hand_over(&*storage, &routes, &sender).await {
                tracing::warn!(%error, "cannot read replays and skips; trying again");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
        Self {
            requests,
            editing: HashSet::new(),
            held: None,
            staged: None,
            _reader: AbortOnDropHandle::new(reader),
        }
    }

    pub(super) fn hold(&mut self, requests: Requests) {
        self.held = Some((Instant::now() + LONGEST_HOLD, requests));
    }

    pub(super) fn held_until(&self) -> Option<Instant> {
        self.held.as_ref().map(|(until, _)| *until)
    }

    /// All that was staged is stored, so the journal can let go of it.
    pub(super) fn acknowledge(&mut self) {
        if let Some(stored) = self.staged.take() {
            let _ = stored.send(());
        }
    }
}

/// Returns `Ok` when the reconciler has gone.
async fn hand_over(
    storage: &dyn Storage,
    routes: &Routes,
    reconciler: &mpsc::Sender<Requests>,
) -> Result<()> {
    let journal = open_moves(storage, &routes.current()).await?;
    let mut next = 0;
    loop {
        let mut entries = journal.read_from(next).await?;
        next = entries.last().map_or(next, |(offset, _)| offset + 1);
        entries.retain(|(_, entry)| !entry.is_empty());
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
    /// Stages the held requests, unless one would overtake an edit and go by the old filter.
    pub(super) fn stage_moves(&mut self) {
        let Some((until, (entries, _))) = &self.moves.held else { return };
        if Instant::now() < *until && entries.iter().any(|(at, it)| self.awaits_edit(*at, it)) {
            return;
        }
        let Some((_, (entries, stored))) = self.moves.held.take() else { return };
        let revision = self.revisions.next_revision();
        for (offset, entry) in entries {
            match decode_move(&entry) {
                Ok(request) => {
                    let changes = request.changes(offset + 1, revision, &self.table);
                    changes.into_iter().for_each(|change| self.stage(change));
                }
                Err(error) => tracing::error!(offset, %error, "dropped a replay or skip"),
            }
        }
        self.moves.staged = Some(stored);
    }

    fn awaits_edit(&self, offset: Offset, entry: &[u8]) -> bool {
        let Ok(request) = decode_move(entry) else { return false };
        let changes = request.changes(offset + 1, self.revisions.next_revision(), &self.table);
        changes.iter().any(|change| {
            let Change::PutTrigger(route) = change else { return false };
            let key = Key::trigger(&route.namespace, &route.name);
            self.moves.editing.contains(&key) || self.queue.contains(&key)
        })
    }
}
