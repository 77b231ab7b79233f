//! An HTTP/1.1 connection. It has no task: the request that holds it drives it.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::relay::Relay;
use super::{Broken, MAX_RESPONSE_HEAD, Request};

pub(super) struct Http1 {
    sender: SendRequest<Full<Bytes>>,
    driver: Driver,
    relay: Relay,
    /// Whether a byte has arrived since the request began.
    heard: Arc<AtomicBool>,
}

/// Does the reading and writing, until the connection ends.
struct Driver(Option<Connection<TokioIo<Watched>, Full<Bytes>>>);

impl Driver {
    fn advance(&mut self, cx: &mut Context<'_>) {
        // An error also reaches the response or the body that waits.
        if self.0.as_mut().is_some_and(|open| Pin::new(open).poll(cx).is_ready()) {
            self.0 = None;
        }
    }
}

impl Http1 {
    pub(super) async fn over(stream: impl Stream + 'static) -> hyper::Result<Box<Self>> {
        let heard = Arc::<AtomicBool>::default();
        let stream = TokioIo::new(Watched { stream: Box::new(stream), heard: heard.clone() });
        let (sender, open) = Builder::new()
            .max_buf_size(MAX_RESPONSE_HEAD)
            .max_header_size(MAX_RESPONSE_HEAD)
            .handshake(stream)
            .await?;
        Ok(Box::new(Self { sender, driver: Driver(Some(open)), relay: Relay::new(), heard }))
    }

    pub(super) async fn send(
        &mut self,
        request: impl FnOnce() -> Request,
    ) -> Result<Response<Incoming>, Broken> {
        self.heard.store(false, Relaxed);
        let mut response = pin!(self.sender.try_send_request(request()));
        poll_fn(|cx| self.drive(cx, |cx| response.as_mut().poll(cx))).await.map_err(|failed| {
            let unheard = failed.message().is_some() || !self.heard.load(Relaxed);
            Broken { unheard, error: failed.into_error() }
        })
    }

    /// Polls something that only this connection's progress can complete.
    pub(super) fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut awaited: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.relay.poll(cx.waker(), |cx| {
            self.driver.advance(cx);
            awaited(cx)
        })
    }

    /// Ready once the exchange is over, with whether another may follow.
    pub(super) fn poll_reusable(&mut self, task: &Waker) -> Poll<bool> {
        if self.driver.0.is_some() && self.sender.is_ready() && !self.relay.was_woken() {
            return Poll::Ready(true);
        }
        self.relay.poll(task, |cx| {
            self.driver.advance(cx);
            match self.driver.0 {
                None => Poll::Ready(false),
                Some(_) if self.sender.is_ready() => Poll::Ready(true),
                Some(_) => Poll::Pending,
            }
        })
    }

    /// Notices, without a system call if nothing has arrived, that the peer has closed.
    pub(super) fn is_usable(&mut self) -> bool {
        self.poll_reusable(Waker::noop()) == Poll::Ready(true)
    }

    pub(super) fn forget_task(&self) {
        self.relay.forget_task();
    }
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A stream that tells when it has yielded a byte.
struct Watched {
    stream: Box<dyn Stream>,
    heard: Arc<AtomicBool>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let polled = Pin::new(&mut self.stream).poll_read(cx, buf);
        if buf.filled().len() > before {
            self.heard.store(true, Relaxed);
        }
        polled
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
