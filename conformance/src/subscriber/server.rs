//! The HTTP side of a subscriber.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Reply, Request};
use crate::Message;

#[derive(Default)]
pub(super) struct Record {
    pub(super) requests: Vec<Request>,
    pub(super) attempts: HashMap<String, usize>,
    pub(super) connections: usize,
    in_flight: usize,
    pub(super) most_in_flight: usize,
}

/// Counts a request as in flight until it is answered or its sender leaves.
struct InFlight<'a>(&'a Mutex<Record>);

impl<'a> InFlight<'a> {
    fn begin(record: &'a Mutex<Record>) -> Self {
        let mut locked = record.lock();
        locked.in_flight += 1;
        locked.most_in_flight = locked.most_in_flight.max(locked.in_flight);
        Self(record)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.lock().in_flight -= 1;
    }
}

pub(super) struct Shared {
    pub(super) script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    pub(super) record: Mutex<Record>,
    pub(super) released: CancellationToken,
}

/// Serves until aborted, which also closes every connection.
pub(super) async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::task::yield_now().await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        shared.record.lock().connections += 1;
        let (tls, shared) = (tls.clone(), shared.clone());
        connections.spawn(async move {
            stream.set_nodelay(true)?;
            match tls {
                Some(tls) => serve_connection(tls.accept(stream).await?, shared).await,
                None => serve_connection(stream, shared).await,
            }
        });
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    shared: Arc<Shared>,
) -> Result<()> {
    let service = service_fn(move |request| answer(request, shared.clone()));
    auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(anyhow::Error::from_boxed)
}

async fn answer(
    request: http::Request<Incoming>,
    shared: Arc<Shared>,
) -> Result<http::Response<Full<Bytes>>> {
    let _in_flight = InFlight::begin(&shared.record);
    let (head, body) = request.into_parts();
    let message = Message { headers: head.headers, body: body.collect().await?.to_bytes() };
    let path = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let id = message.id();
    let request = {
        let mut record = shared.record.lock();
        let attempt = *record.attempts.entry(id.clone()).and_modify(|n| *n += 1).or_insert(1);
        let request =
            Request { method: head.method, path, message, id, attempt, at: Instant::now() };
        record.requests.push(request.clone());
        request
    };
    let reply = (shared.script)(&request);
    if reply.held {
        shared.released.cancelled().await;
    }
    if !reply.delay.is_zero() {
        sleep(reply.delay).await;
    }
    let mut response = http::Response::new(Full::new(reply.message.body));
    *response.status_mut() = StatusCode::from_u16(reply.status)?;
    *response.headers_mut() = reply.message.headers;
    Ok(response)
}
