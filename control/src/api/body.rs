//! Reading a request's JSON body, within a size and a time.

use std::time::Duration;

use axum::body::Body;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

use crate::error::ApiError;

pub(super) const JSON: &str = "application/json";
pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Parses a body of `media_type` or plain JSON. An empty body is `null`.
pub(super) async fn read<T: DeserializeOwned>(
    headers: &HeaderMap,
    body: Body,
    media_type: &str,
    limit: usize,
) -> Result<T, ApiError> {
    let bytes = match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await
    {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(ApiError::too_large(limit)),
        Ok(Err(error)) => {
            return Err(ApiError::bad_request(format!("cannot read the body: {error}")));
        }
        Err(_) => return Err(ApiError::new(408, "Timeout", "the body took too long to arrive")),
    };
    if !bytes.is_empty() {
        check_media_type(headers, media_type)?;
    }
    serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })
        .map_err(|error| ApiError::bad_request(format!("the body is not valid JSON: {error}")))
}

fn check_media_type(headers: &HeaderMap, expected: &str) -> Result<(), ApiError> {
    let Some(header) = headers.get(CONTENT_TYPE) else { return Ok(()) };
    let given = header.to_str().unwrap_or_default().split(';').next().unwrap_or_default().trim();
    if given.eq_ignore_ascii_case(expected) || given.eq_ignore_ascii_case(JSON) {
        return Ok(());
    }
    let message = format!("Content-Type {given:?} is not supported here; use {expected}");
    Err(ApiError::new(415, "UnsupportedMediaType", message))
}
