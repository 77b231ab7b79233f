//! The HTTP server behind each of a run's subscribers.

use std::convert::Infallible;
use std::net::TcpListener;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;

/// A request that has been read to its end.
pub(crate) struct Delivery {
    head: Parts,
    pub(crate) data_bytes: usize,
}

impl Delivery {
    pub(crate) fn id(&self) -> Option<&str> {
        self.head.headers.get("ce-id")?.to_str().ok()
    }

    pub(crate) fn path(&self) -> &str {
        self.head.uri.path()
    }
}

/// Returns only if it can take no more connections. An answer is dropped if its client hangs up.
pub(crate) async fn serve<A: Future<Output = StatusCode> + Send + 'static>(
    listener: TcpListener,
    answer: impl Fn(Delivery) -> A + Clone + Send + 'static,
) -> Result<Infallible> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let (stream, _) = listener.accept().await.context("the subscriber cannot accept")?;
        let answer = answer.clone();
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            let service = service_fn(move |request| receive(request, answer.clone()));
            // A broken connection is the Broker's to retry; if it does not, the loss is counted.
            let _ = auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
        });
    }
}

async fn receive<A: Future<Output = StatusCode>>(
    request: Request<Incoming>,
    answer: impl FnOnce(Delivery) -> A,
) -> hyper::Result<Response<Empty<Bytes>>> {
    let (head, mut body) = request.into_parts();
    let mut data_bytes = 0;
    while let Some(frame) = body.frame().await {
        data_bytes += frame?.data_ref().map_or(0, Bytes::len);
    }
    let mut response = Response::new(Empty::new());
    *response.status_mut() = answer(Delivery { head, data_bytes }).await;
    Ok(response)
}
