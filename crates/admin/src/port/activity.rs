//! Whether a connection waits for us or for its peer, and since when.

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
pub(super) struct State {
    /// Requests that wait for an answer from us, or for more of one.
    pending: usize,
    since: Instant,
}

#[derive(Clone)]
pub(super) struct Activity(watch::Sender<State>);

/// Lives while the peer waits for us.
pub(super) struct PendingAnswer(Activity);

impl Activity {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(State { pending: 0, since: Instant::now() }))
    }

    pub(super) fn state(&self) -> State {
        *self.0.borrow()
    }

    pub(super) fn begin_answer(&self) -> PendingAnswer {
        self.0.send_modify(|state| state.pending += 1);
        PendingAnswer(self.clone())
    }

    /// Resolves once the peer has for so long neither sent a whole head nor read on.
    pub(super) async fn stalled(&self, idle_timeout: Duration) {
        let mut changes = self.0.subscribe();
        while timeout(idle_timeout, changes.changed()).await.is_ok() || self.state().pending > 0 {}
    }

    pub(super) fn track(self, body: Body) -> Tracked {
        Tracked { body, activity: self, pending: None }
    }
}

impl Drop for PendingAnswer {
    fn drop(&mut self) {
        let Activity(state) = &self.0;
        state.send_modify(|it| *it = State { pending: it.pending - 1, since: Instant::now() });
    }
}

/// A body is polled only while the peer reads, so a quiet watch waits for us and an unread one
/// waits for the peer.
pub(super) struct Tracked {
    body: Body,
    activity: Activity,
    pending: Option<PendingAnswer>,
}

impl HttpBody for Tracked {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, activity, pending } = self.get_mut();
        pending.get_or_insert_with(|| activity.begin_answer());
        let polled = Pin::new(body).poll_frame(cx);
        if polled.is_ready() {
            *pending = None;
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
