//! A response's body, which holds its connection until the exchange is over.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::BytesMut;
use hyper::body::{Body as _, Incoming};

use super::NoAnswer;
use super::origin::{Line, Origin};
use super::pool::Tenant;

/// Dropping it early closes an HTTP/1.1 connection, and resets an HTTP/2 stream.
pub(crate) struct Body<'a> {
    /// `None` once it has ended.
    incoming: Option<Incoming>,
    /// `None` once it is released or closed.
    line: Option<Line>,
    origin: &'a Origin,
    tenant: &'a Tenant,
}

impl<'a> Body<'a> {
    pub(super) fn new(body: Incoming, line: Line, origin: &'a Origin, tenant: &'a Tenant) -> Self {
        let mut body = Self { incoming: Some(body), line: Some(line), origin, tenant };
        if body.incoming.as_ref().is_some_and(Incoming::is_end_stream) {
            body.end();
        }
        body
    }

    /// Whether nothing is left to read or to send.
    pub(crate) fn is_finished(&self) -> bool {
        self.incoming.is_none() && self.line.is_none()
    }

    /// Reads on until the body ends or `read` is longer than `limit`.
    pub(crate) async fn read(&mut self, read: &mut BytesMut, limit: usize) -> Result<(), NoAnswer> {
        while read.len() <= limit
            && let Some(incoming) = &mut self.incoming
        {
            let mut next = |cx: &mut Context<'_>| Pin::new(&mut *incoming).poll_frame(cx);
            let frame = poll_fn(|cx| match &mut self.line {
                Some(Line::Http1(connection)) => connection.drive(cx, &mut next),
                _ => next(cx),
            });
            match frame.await.transpose()? {
                Some(frame) => read.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
                None => self.end(),
            }
        }
        Ok(())
    }

    /// After the body's end, sends the rest of a request that was answered before it was read.
    pub(crate) async fn finish_sending(&mut self) {
        if self.incoming.is_none() {
            poll_fn(|cx| self.poll_release(cx.waker())).await;
        }
    }

    fn end(&mut self) {
        self.incoming = None;
        let _still_sending = self.poll_release(Waker::noop());
    }

    fn poll_release(&mut self, task: &Waker) -> Poll<()> {
        let reusable = match &mut self.line {
            Some(Line::Http1(connection)) => ready!(connection.poll_reusable(task)),
            _ => true,
        };
        if let Some(line) = self.line.take().filter(|_| reusable) {
            self.origin.release(line, self.tenant);
        }
        Poll::Ready(())
    }
}
