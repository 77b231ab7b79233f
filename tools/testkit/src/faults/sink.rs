//! A subscriber that keeps one bit per event.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::tally::Tally;

pub(super) const ORDERED_PATH: &str = "/ordered";
/// One request in this many gets 503, so that faults also meet events that wait for a retry.
const REFUSE_ONE_IN: u32 = 500;
pub(super) const DATA_BYTES: usize = 100;

/// The data of an event, which follows from its number.
pub(super) fn data(number: usize) -> String {
    format!("{number:x<DATA_BYTES$}")
}

#[derive(Clone)]
pub(super) struct Sink {
    pub(super) tally: Arc<Mutex<Tally>>,
    /// While true, requests hang and count for nothing.
    pub(super) held: watch::Receiver<bool>,
}

impl Sink {
    /// Serves until aborted, which also closes every connection.
    pub(super) async fn serve(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::task::yield_now().await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let sink = self.clone();
            let service = service_fn(move |request| sink.clone().answer(request));
            connections
                .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn answer(mut self, request: Request<Incoming>) -> Result<Response<Empty<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        self.held.wait_for(|held| !held).await?;
        let mut response = Response::new(Empty::new());
        if fastrand::u32(..REFUSE_ONE_IN) == 0 {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            return Ok(response);
        }
        let number = head.headers.get("ce-id").and_then(|id| id.to_str().ok()?.parse().ok());
        match number.filter(|&number| body == data(number)) {
            Some(number) => self.tally.lock().deliver(number, head.uri.path() == ORDERED_PATH),
            None => self.tally.lock().surprise("an event arrived that was not sent so".into()),
        }
        Ok(response)
    }
}
