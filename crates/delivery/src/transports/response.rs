//! What a response means for the attempt.

use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Response, StatusCode};

use crate::attempt::{Outcome, is_retryable};
use crate::failure::{Failure, MAX_ERROR_BODY};
use crate::http::Body;

/// A body that is no reply is read this far, and for this long, so that its connection can be
/// used again.
const MAX_IGNORED_BODY: usize = 64 * 1024;
const IGNORED_BODY_PATIENCE: Duration = Duration::from_secs(1);
/// How many `kne-*` headers, of how many bytes each, become attributes of a dead letter.
const MAX_ERROR_EXTENSIONS: usize = 16;
const MAX_ERROR_EXTENSION_BYTES: usize = 1024;

/// The start of a body whose status has already decided the attempt.
pub(super) async fn read_ignored(mut body: Body<'_>) -> BytesMut {
    let mut read = BytesMut::new();
    let reading = async {
        if body.read(&mut read, MAX_IGNORED_BODY).await.is_ok() {
            body.finish_sending().await;
        }
    };
    tokio::time::timeout(IGNORED_BODY_PATIENCE, reading).await.ok();
    read
}

/// The outcome of a response that is not a 2xx.
pub(super) async fn failure_of(destination: &str, response: Response<Body<'_>>) -> Outcome {
    let (head, body) = response.into_parts();
    let body = read_ignored(body).await;
    let failure = Failure {
        destination: destination.into(),
        reason: format!("answered {}", head.status),
        status: Some(head.status.as_u16()),
        body: body[..body.len().min(MAX_ERROR_BODY)].to_vec(),
        extensions: error_extensions(&head.headers),
        attempts: 0,
    };
    Outcome::Failed {
        failure: Box::new(failure),
        retryable: is_retryable(head.status),
        retry_after: retry_after(head.status, &head.headers),
    }
}

/// The wait that a 429 or 503 asks for, in seconds or as a date.
fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if !matches!(status.as_u16(), 429 | 503) {
        return None;
    }
    let asked = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match asked.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(asked).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

fn error_extensions(headers: &HeaderMap) -> Vec<(String, String)> {
    let extensions = headers.keys().filter_map(|header| {
        let name = header.as_str().strip_prefix("kne-").filter(|name| Failure::may_set(name))?;
        let value = headers.get(header)?.to_str().ok()?;
        let fits = name.len() + value.len() <= MAX_ERROR_EXTENSION_BYTES;
        (fits && !value.contains('\t')).then(|| (name.to_owned(), value.to_owned()))
    });
    extensions.take(MAX_ERROR_EXTENSIONS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let asked = |status: u16, value: &str| {
            retry_after(status.try_into().unwrap(), &headers(&[("retry-after", value)]))
        };
        assert_eq!(asked(429, "7"), Some(Duration::from_secs(7)));
        assert_eq!(asked(500, "7"), None);
        assert_eq!(asked(503, "soon"), None);
        assert_eq!(asked(503, "Sun, 06 Nov 1994 08:49:37 GMT"), None);
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(asked(503, &in_an_hour).is_some_and(|wait| wait.as_secs() > 3000));
    }

    #[test]
    fn a_subscriber_may_add_extensions_but_not_rewrite_the_event() {
        let given = headers(&[("kne-cause", "quota"), ("kne-id", "x"), ("kne-a-b", "x")]);
        assert_eq!(error_extensions(&given), [("cause".to_owned(), "quota".to_owned())]);
    }
}
