//! What a response means for the attempt.

use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};

use crate::failure::Failure;

/// How many `kne-*` headers, of how many bytes each, become attributes of a dead letter.
const MAX_ERROR_EXTENSIONS: usize = 16;
const MAX_ERROR_EXTENSION_BYTES: usize = 1024;

pub(super) fn is_retryable(status: StatusCode) -> bool {
    matches!(status.as_u16(), 404 | 408 | 409 | 429 | 500..)
}

/// The wait that a 429 or 503 asks for, in seconds or as a date.
pub(super) fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if !matches!(status.as_u16(), 429 | 503) {
        return None;
    }
    let asked = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match asked.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(asked).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

pub(super) fn error_extensions(headers: &HeaderMap) -> Vec<(String, String)> {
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
