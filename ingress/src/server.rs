//! Speaking HTTP on the ingress's connections, and draining them at shutdown.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use switchyard_auth::listener::{Port, accept};
use switchyard_auth::tls::{PLAIN_TEXT_REFUSAL, Stream, Transport};
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::admission::OverTls;
use crate::connections::{ConnectionSlot, Evictor, Metered, Open};
use crate::handler::Handler;
use crate::limits::{
    DRAIN_DEADLINE, HEAD_TIMEOUT, HTTP2_MAX_STREAMS, HTTP2_PING_INTERVAL, HTTP2_STREAM_WINDOW,
    MAX_HEAD_BYTES, MAX_HEADERS,
};
use crate::{Ingress, answer, plain};

/// Serves HTTP/1.1 and HTTP/2 until `shutdown`. Returns once the requests in progress
/// are answered, or the deadline for that has passed.
pub async fn serve(listener: TcpListener, ingress: Ingress, shutdown: CancellationToken) {
    let (limits, tls) = (ingress.connections, ingress.tls.clone());
    let port = IngressPort { evictor: Evictor::new(limits), handler: Handler::new(ingress) };
    let mut connections = accept(listener, tls, limits.count, port, shutdown).await;
    let ended = async { while connections.join_next().await.is_some() {} };
    if timeout(DRAIN_DEADLINE, ended).await.is_err() {
        tracing::warn!("closing ingress connections still busy after {DRAIN_DEADLINE:?}");
    }
    connections.shutdown().await;
}

struct IngressPort {
    evictor: Evictor,
    handler: Handler,
}

fn mark<B>(transport: Transport, mut request: Request<B>) -> Request<B> {
    if transport == Transport::Tls {
        request.extensions_mut().insert(OverTls);
    }
    request
}

impl Port for IngressPort {
    const NAME: &'static str = "ingress";
    type Slot = Arc<ConnectionSlot>;

    fn new_slot(&self, peer: IpAddr) -> Self::Slot {
        self.evictor.new_slot(peer)
    }

    fn make_room(&self, open: &mut Open) {
        self.evictor.make_room(open);
    }

    async fn enforce_limits(&self, open: &mut Open) {
        self.evictor.reclaim_memory(open).await;
    }

    async fn serve(
        self: Arc<Self>,
        stream: Stream,
        transport: Transport,
        slot: Self::Slot,
        shutdown: CancellationToken,
    ) {
        let mut stream = Metered { unread: Bytes::new(), stream, slot: slot.clone() };
        let (mut deadline, mut is_http1) = (Instant::now() + HEAD_TIMEOUT, false);
        if transport != Transport::Refused {
            let (slot, handler) = (&slot, &self.handler);
            let handle = |request| async move {
                let _active = slot.begin(&request);
                handler.handle(mark(transport, request)).await
            };
            match plain::serve(&mut stream, &shutdown, handle).await {
                Ok(Some(it)) => {
                    (stream.unread, deadline, is_http1) = (it.unread, it.deadline, it.is_used)
                }
                Ok(None) => return,
                Err(error) => return tracing::debug!(%error, "an ingress connection failed"),
            }
        }
        let protocols = if is_http1 { protocols().http1_only() } else { protocols() };
        Box::pin(serve_any_request(stream, protocols, deadline, transport, self, shutdown)).await;
    }
}

/// The first request must have begun by `deadline`.
async fn serve_any_request(
    stream: Metered<Stream>,
    protocols: Builder<TokioExecutor>,
    deadline: Instant,
    transport: Transport,
    port: Arc<IngressPort>,
    shutdown: CancellationToken,
) {
    let (slot, is_used) = (stream.slot.clone(), AtomicBool::new(false));
    let service = service_fn(|request| {
        is_used.store(true, Relaxed);
        let (active, port) = (slot.begin(&request), port.clone());
        async move {
            let answer = match transport == Transport::Refused && !is_health_probe(&request) {
                true => answer::text(StatusCode::NOT_FOUND, format!("{PLAIN_TEXT_REFUSAL}\n")),
                false => port.handler.handle(mark(transport, request)).await,
            };
            drop(active);
            Ok::<_, Infallible>(answer)
        }
    });
    let mut connection = pin!(protocols.serve_connection(TokioIo::new(stream), service));
    let mut serving = pin!(async {
        tokio::select! {
            // A request that was handed over is under way before shutdown is heeded.
            biased;
            ended = connection.as_mut() => return ended,
            () = shutdown.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        connection.await
    });
    // HTTP/2 has no timeout of its own for the handshake and the first request.
    let ended = match timeout_at(deadline, &mut serving).await {
        Ok(ended) => ended,
        Err(_) if is_used.load(Relaxed) => serving.await,
        Err(_) => return,
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "an ingress connection failed");
    }
}

fn is_health_probe(request: &Request<Incoming>) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
        && matches!(request.uri().path(), "/healthz" | "/readyz")
}

fn protocols() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_HEAD_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(HTTP2_PING_INTERVAL)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_concurrent_streams(HTTP2_MAX_STREAMS)
        .initial_stream_window_size(HTTP2_STREAM_WINDOW)
        // Any less, and streams that wait for the body budget could starve those that hold it.
        .initial_connection_window_size(HTTP2_MAX_STREAMS * HTTP2_STREAM_WINDOW);
    builder
}
