//! The responses that the ingress gives.

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::Full;

pub(crate) type Answer = Response<Full<Bytes>>;

pub(crate) const ALLOWED_METHODS: HeaderValue = HeaderValue::from_static("POST, OPTIONS");
const PROBE_HASH: &str = "k-network-hash";

pub(crate) fn empty(status: StatusCode) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = status;
    answer
}

pub(crate) fn text(status: StatusCode, text: impl Into<Bytes>) -> Answer {
    let mut answer = empty(status).map(|_| Full::new(text.into()));
    answer
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    answer
}

pub(crate) fn json(document: String) -> Answer {
    let mut answer = text(StatusCode::OK, document);
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    answer
}

/// The CloudEvents webhook handshake: any origin may send, at any rate.
pub(crate) fn webhook_consent() -> Answer {
    let mut answer = empty(StatusCode::OK);
    let headers = answer.headers_mut();
    headers.insert(ALLOW, ALLOWED_METHODS);
    headers.insert("webhook-allowed-origin", HeaderValue::from_static("*"));
    headers.insert("webhook-allowed-rate", HeaderValue::from_static("*"));
    answer
}

/// Knative's prober checks that its hash comes back.
pub(crate) fn probe_echo(request: &HeaderMap) -> Answer {
    let mut answer = empty(StatusCode::OK);
    if let Some(hash) = request.get(PROBE_HASH) {
        answer.headers_mut().insert(PROBE_HASH, hash.clone());
    }
    answer
}
