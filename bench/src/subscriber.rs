//! The subscriber that the measured Triggers deliver to.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;

use crate::run::Run;

/// Returns only if it can take no more connections.
pub(crate) async fn serve(listener: TcpListener, run: &Arc<Run>) -> Result<()> {
    loop {
        let (stream, _) = listener.accept().await.context("the subscriber cannot accept")?;
        let run = run.clone();
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            let service = service_fn(move |request| receive(run.clone(), request));
            // A broken connection is the Broker's to retry; if it does not, the loss is counted.
            let _ = auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
        });
    }
}

async fn receive(
    run: Arc<Run>,
    request: Request<Incoming>,
) -> hyper::Result<Response<Empty<Bytes>>> {
    let (head, mut body) = request.into_parts();
    let mut data_bytes = 0;
    while let Some(frame) = body.frame().await {
        data_bytes += frame?.data_ref().map_or(0, Bytes::len);
    }
    // Other events, such as an earlier run's backlog, are taken and not counted.
    let id = head.headers.get("ce-id").and_then(|id| id.to_str().ok());
    if let Some(number) = id.and_then(|id| run.number_of(id)) {
        run.delivered(number, head.uri.path(), data_bytes);
    }
    let mut response = Response::new(Empty::new());
    *response.status_mut() = StatusCode::ACCEPTED;
    Ok(response)
}
