//! Passing a write to the leader. The receiver never passes it on, so there are no loops.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde::{Deserialize, Serialize};

use super::Store;
use super::entry::Leader;
use super::write::{MAX_OBJECT_BYTES, Write};
use super::writer::{Attempt, Operation};
use crate::error::ApiError;
use crate::secret;

pub(crate) const FORWARD_PATH: &str = "/internal/v1/writes";
/// An object and its status, escaped as a JSON string.
pub(crate) const MAX_FORWARDED_BYTES: usize = 5 * MAX_OBJECT_BYTES;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub(crate) struct Forwarded {
    term: String,
    /// `None` only asks whether the leader is there.
    write: Option<Write>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Answer {
    commit: u64,
    result: Result<String, ApiError>,
}

pub(super) struct Forwarder(Client<HttpConnector, Full<Bytes>>);

impl Forwarder {
    pub(super) fn new() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        let mut builder = Client::builder(TokioExecutor::new());
        Self(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(connector))
    }

    pub(super) async fn send(&self, leader: Leader, write: Option<Write>) -> Attempt {
        let Leader { url, term } = leader;
        let absent = |cause: &dyn Error| {
            let cause = cause.source().unwrap_or(cause);
            Attempt::NoLeader(format!("cannot reach the leader at {url}: {cause}"))
        };
        let body = serde_json::to_vec(&Forwarded { term, write }).unwrap_or_default();
        let request =
            Request::post(format!("{}{FORWARD_PATH}", url.as_str().trim_end_matches('/')))
                .header(CONTENT_TYPE, "application/json")
                .body(Full::from(body));
        let response = match request {
            Ok(request) => self.0.request(request).await,
            Err(error) => return absent(&error),
        };
        let response = match response {
            Ok(response) => response,
            Err(error) if error.is_connect() => return absent(&error),
            Err(error) => return Attempt::in_doubt(format!("the leader at {url}: {error}")),
        };
        match response.status() {
            StatusCode::OK => {}
            status if status.is_client_error() => {
                return Attempt::NoLeader(format!("{url} no longer leads: it answered {status}"));
            }
            status => return Attempt::in_doubt(format!("the leader at {url} answered {status}")),
        }
        let body = Limited::new(response.into_body(), MAX_FORWARDED_BYTES).collect().await;
        match body.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()) {
            Some(Answer { commit, result }) => {
                Attempt::Answered { commit, result: result.map(Bytes::from) }
            }
            None => Attempt::in_doubt(format!("the answer of the leader at {url} is unreadable")),
        }
    }
}

impl Store {
    /// Serves a write from another node, if this one leads in the term that the sender knows.
    pub(crate) async fn receive(&self, forwarded: Forwarded) -> Result<Answer, ApiError> {
        let misdirected = |why| ApiError::new(421, "NotLeader", why);
        let term = self.own_term().filter(|term| term.id == forwarded.term);
        let term = term.ok_or_else(|| misdirected("this node does not lead".to_owned()))?;
        let key = forwarded.write.as_ref().map(|write| write.key.clone());
        match term.submit(forwarded.write.map_or(Operation::Ping, Operation::Write)).await {
            Attempt::NoLeader(why) => Err(misdirected(why)),
            Attempt::Answered { commit, result } => {
                let shown = |json| key.map(|key| secret::conceal(&key, json)).unwrap_or_default();
                let result = result.map(|json| String::from_utf8_lossy(&shown(json)).into_owned());
                Ok(Answer { commit, result })
            }
        }
    }
}
