//! Whose turn it is on a connection: ours, or the peer's, and since when.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// Ordered so that the least is the connection that has waited longest for its peer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Standing {
    /// Requests that wait for an answer from us, or for more of one.
    owed: usize,
    since: Instant,
}

#[derive(Clone)]
pub(super) struct Activity(watch::Sender<Standing>);

/// Lives while the peer waits for us.
pub(super) struct Owed(Activity);

impl Activity {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(Standing { owed: 0, since: Instant::now() }))
    }

    pub(super) fn standing(&self) -> Standing {
        *self.0.borrow()
    }

    pub(super) fn owe(&self) -> Owed {
        self.0.send_modify(|standing| standing.owed += 1);
        Owed(self.clone())
    }

    /// Resolves once the peer has for so long neither sent a whole head nor read on.
    pub(super) async fn stalled(&self, patience: Duration) {
        let mut changes = self.0.subscribe();
        while timeout(patience, changes.changed()).await.is_ok() || self.standing().owed > 0 {}
    }

    pub(super) fn track(self, body: Body) -> Tracked {
        Tracked { body, activity: self, owed: None }
    }
}

impl Drop for Owed {
    fn drop(&mut self) {
        let Activity(standing) = &self.0;
        standing.send_modify(|it| *it = Standing { owed: it.owed - 1, since: Instant::now() });
    }
}

/// A body is polled only while the peer reads, so a quiet watch is owed and an unread one is not.
pub(super) struct Tracked {
    body: Body,
    activity: Activity,
    owed: Option<Owed>,
}

impl HttpBody for Tracked {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, activity, owed } = self.get_mut();
        owed.get_or_insert_with(|| activity.owe());
        let polled = Pin::new(body).poll_frame(cx);
        if polled.is_ready() {
            *owed = None;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
