//! Taking replays and skips from the `moves` journal into the Triggers' routes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use bytes::Bytes;
use switchyard_model::{Change, Offset, TriggerRoute};
use switchyard_revisions::{Routes, decode_move, open_moves};
use switchyard_runtime::Backoff;
use switchyard_storage::{Result, Storage};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Sleep, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::edit::Edits;
use super::{Triggers, key_of};
use crate::shared::context::Context;
use crate::shared::quotas::Ceiling;

/// Requests are taken in order, so one Trigger's edits must not hold up all others for long.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

/// Journal entries, and whom to tell once the revision that holds them is stored.
type Requests = (Vec<(Offset, Bytes)>, oneshot::Sender<()>);

pub(super) struct Seeks {
    requests: mpsc::Receiver<Requests>,
    /// No more come before these are stored.
    held: Option<Requests>,
    /// Runs while the held requests may wait for an edit.
    patience: Option<Pin<Box<Sleep>>>,
    staged: Option<oneshot::Sender<()>>,
    _reader: AbortOnDropHandle<()>,
}

impl Seeks {
    pub(super) fn open(storage: Arc<dyn Storage>, routes: Routes) -> Self {
        let (sender, requests) = mpsc::channel(1);
        let _reader = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(2));
            while let Err(error) = hand_over(&*storage, &routes, &sender).await {
                tracing::warn!(%error, "cannot read replays and skips; trying again");
                backoff.wait().await;
            }
        }));
        Self { requests, held: None, patience: None, staged: None, _reader }
    }

    /// Returns whether requests have come, or have waited long enough.
    pub(super) fn poll(&mut self, task: &mut task::Context) -> bool {
        if let Poll::Ready(Some(requests)) = self.requests.poll_recv(task) {
            (self.held, self.patience) = (Some(requests), Some(Box::pin(sleep(LONGEST_HOLD))));
            return true;
        }
        self.patience.take_if(|patience| patience.as_mut().poll(task).is_ready()).is_some()
    }

    /// Stages the held requests, unless one would overtake an edit and go by the old filter.
    pub(super) fn stage(&mut self, cx: &mut Context<Triggers>, edits: &Edits) {
        let awaits_edit = |(offset, entry): &(Offset, Bytes)| {
            let routes = routes_after(cx, *offset, entry).unwrap_or_default();
            routes.iter().map(key_of).any(|key| edits.is_imminent(&key) || cx.is_queued(&key))
        };
        let is_due = |(entries, _): &mut Requests| {
            self.patience.is_none() || !entries.iter().any(awaits_edit)
        };
        let Some((entries, stored)) = self.held.take_if(is_due) else { return };
        for (offset, entry) in entries {
            let routes = routes_after(cx, offset, &entry).map_err(|error| error.to_string());
            match routes.and_then(|routes| check_room(cx, &routes).map(|()| routes)) {
                Ok(routes) => routes.into_iter().for_each(|route| _ = cx.put(route)),
                Err(error) => tracing::error!(offset, %error, "dropped a replay or skip"),
            }
        }
        (self.staged, self.patience) = (Some(stored), None);
    }

    /// All that was staged is stored, so the journal can let go of it.
    pub(super) fn acknowledge(&mut self) {
        if let Some(stored) = self.staged.take() {
            let _ = stored.send(());
        }
    }
}

fn check_room(cx: &Context<Triggers>, routes: &[TriggerRoute]) -> std::result::Result<(), String> {
    let check = |route| cx.check_route_bytes(&key_of(route), route, Ceiling::TwiceTheBudget);
    routes.iter().try_for_each(check).map_err(|problem| problem.message)
}

/// The routes that a journal entry changes, as they are after it.
fn routes_after(cx: &Context<Triggers>, offset: Offset, entry: &[u8]) -> Result<Vec<TriggerRoute>> {
    let changes = decode_move(entry)?.changes(offset + 1, cx.next_revision(), &cx.table);
    let routes = changes.into_iter().filter_map(|change| match change {
        Change::PutTrigger(route) => Some(Arc::unwrap_or_clone(route)),
        _ => None,
    });
    Ok(routes.collect())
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
