//! Accepting connections, and draining them at shutdown.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use switchyard_telemetry::Throttle;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Ingress;
use crate::handler::Handler;
use crate::limits::{
    DRAIN_DEADLINE, HEAD_TIMEOUT, HTTP2_MAX_STREAMS, HTTP2_PING_INTERVAL, HTTP2_STREAM_WINDOW,
    MAX_CONNECTIONS, MAX_HEAD_BYTES, MAX_HEADERS,
};

/// After a failed accept, such as for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

static ACCEPT_WARNINGS: Throttle = Throttle::new();

/// Serves HTTP/1.1 and cleartext HTTP/2 until `shutdown`. Returns once the requests in progress
/// are answered, or the deadline for that has passed.
pub async fn serve(listener: TcpListener, ingress: Ingress, shutdown: CancellationToken) {
    let handler = Arc::new(Handler::new(ingress));
    let graceful = GracefulShutdown::new();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(serve_connection(stream, handler.clone(), graceful.watcher()));
                }
                Err(error) => recover_from(error).await,
            },
        }
    }
    drop(listener);
    if timeout(DRAIN_DEADLINE, graceful.shutdown()).await.is_err() {
        tracing::warn!("closing ingress connections still busy after {DRAIN_DEADLINE:?}");
    }
    connections.shutdown().await;
}

async fn recover_from(error: io::Error) {
    if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) {
        return;
    }
    if ACCEPT_WARNINGS.allows() {
        tracing::warn!(%error, "the ingress cannot accept a connection");
    }
    sleep(ACCEPT_PAUSE).await;
}

async fn serve_connection(stream: TcpStream, handler: Arc<Handler>, watcher: Watcher) {
    // This fails only if the peer has already gone, which the first read will show.
    let _ = stream.set_nodelay(true);
    let used = AtomicBool::new(false);
    let service = service_fn(|request| {
        used.store(true, Ordering::Relaxed);
        let handler = handler.clone();
        async move { Ok::<_, Infallible>(handler.handle(request).await) }
    });
    let protocols = protocols();
    let mut serving =
        pin!(watcher.watch(protocols.serve_connection(TokioIo::new(stream), service)));
    // HTTP/2 has no timeout of its own for the handshake and the first request.
    let ended = match timeout(HEAD_TIMEOUT, &mut serving).await {
        Ok(ended) => ended,
        Err(_) if used.load(Ordering::Relaxed) => serving.await,
        Err(_) => return,
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "an ingress connection failed");
    }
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
