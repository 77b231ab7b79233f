//! What one connection has made the ingress buffer, and when it last made progress.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http::{Request, Version};
use hyper::body::Body;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

use crate::limits::{HTTP2_STREAM_WINDOW, MAX_HEAD_BYTES};

/// About what an HTTP/2 request's task and state take.
const STREAM_BYTES: usize = 4 << 10;

/// The sum over all connections.
pub(super) struct Memory {
    limit: usize,
    used: AtomicUsize,
    exceeded: Notify,
    epoch: Instant,
}

impl Memory {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0), exceeded: Notify::new(), epoch: Instant::now() }
    }

    pub(super) async fn exceeded(&self) {
        self.exceeded.notified().await;
    }

    pub(super) fn now_micros(&self) -> u64 {
        self.epoch.elapsed().as_micros() as u64
    }

    fn add(&self, bytes: usize) {
        if self.used.fetch_add(bytes, Relaxed) + bytes > self.limit {
            self.exceeded.notify_one();
        }
    }
}

/// The HTTP library does not show its buffers, so their size is estimated from what goes in.
pub(crate) struct ConnectionSlot {
    pub(super) peer: IpAddr,
    memory: Arc<Memory>,
    read_since_answer: AtomicUsize,
    /// The read buffer grows with the largest request, up to a cap, and stays.
    buffer: AtomicUsize,
    streams: AtomicUsize,
    last_active: AtomicU64,
}

/// A request in progress.
pub(crate) struct ActiveRequest {
    slot: Arc<ConnectionSlot>,
    bytes: usize,
}

impl ConnectionSlot {
    pub(super) fn new(peer: IpAddr, memory: Arc<Memory>) -> Self {
        Self {
            peer,
            last_active: memory.now_micros().into(),
            memory,
            read_since_answer: 0.into(),
            buffer: 0.into(),
            streams: 0.into(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.buffer.load(Relaxed) + self.streams.load(Relaxed)
    }

    /// When it was opened, or a request last began or ended. Bytes that drip in do not count.
    pub(super) fn last_active(&self) -> u64 {
        self.last_active.load(Relaxed)
    }

    pub(crate) fn begin(self: &Arc<Self>, request: &Request<impl Body>) -> ActiveRequest {
        self.last_active.store(self.memory.now_micros(), Relaxed);
        let mut bytes = 0;
        if request.version() == Version::HTTP_2 {
            let headers = request.headers().iter();
            let head: usize = headers.map(|(name, value)| name.as_str().len() + value.len()).sum();
            let target = request.uri().path_and_query().map_or(0, |it| it.as_str().len());
            let declared = request.body().size_hint().upper().unwrap_or(u64::MAX);
            let body = declared.min(HTTP2_STREAM_WINDOW.into()) as usize;
            bytes = STREAM_BYTES + head + target + body;
            self.streams.fetch_add(bytes, Relaxed);
            self.memory.add(bytes);
        }
        ActiveRequest { slot: self.clone(), bytes }
    }

    fn record_read(&self, bytes: usize) {
        let read = self.read_since_answer.fetch_add(bytes, Relaxed).saturating_add(bytes);
        let (buffer, before) = (read.min(MAX_HEAD_BYTES), self.buffer.load(Relaxed));
        if buffer > before {
            self.buffer.store(buffer, Relaxed);
            self.memory.add(buffer - before);
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.memory.used.fetch_sub(self.buffer.load(Relaxed), Relaxed);
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        let slot = &self.slot;
        slot.read_since_answer.store(0, Relaxed);
        slot.last_active.store(slot.memory.now_micros(), Relaxed);
        if self.bytes > 0 {
            slot.streams.fetch_sub(self.bytes, Relaxed);
            slot.memory.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}

/// A stream whose reads are charged to a slot.
pub(crate) struct Metered<S> {
    /// Read and charged already, and to be given once more before the rest.
    pub(crate) unread: Bytes,
    pub(crate) stream: S,
    pub(crate) slot: Arc<ConnectionSlot>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let count = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(count));
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.slot.record_read(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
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
