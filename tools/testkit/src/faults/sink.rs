//! A subscriber that keeps one bit per event.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::http::request::Parts;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;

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
    pub(super) async fn serve(self, listener: TcpListener) {
        let _never = axum::serve(listener, answer.with_state(self)).await;
    }
}

async fn answer(State(mut sink): State<Sink>, head: Parts, body: Bytes) -> StatusCode {
    let is_over = sink.held.wait_for(|held| !held).await.is_err();
    if is_over || fastrand::u32(..REFUSE_ONE_IN) == 0 {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    let number = head.headers.get("ce-id").and_then(|id| id.to_str().ok()?.parse().ok());
    match number.filter(|&number| body == data(number)) {
        Some(number) => sink.tally.lock().deliver(number, head.uri.path() == ORDERED_PATH),
        None => sink.tally.lock().surprise("an event arrived that was not sent so".into()),
    }
    StatusCode::OK
}
