//! A request's rights and parameters, and refusing it with a Kubernetes `Status`.

use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use serde::de::DeserializeOwned;
use switchyard_control::{Action, ApiError};
use switchyard_resources::Kind;

/// The right to read objects of this kind.
pub(crate) fn read<'a>(kind: Kind) -> Action<'a> {
    Action::read(kind.group(), kind.plural())
}

pub(crate) fn parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T, ApiError> {
    Query::try_from_uri(uri).map(|Query(it)| it).map_err(|why| bad_request(why.body_text()))
}

pub(crate) fn at_most(name: &str, value: usize, limit: usize) -> Result<(), ApiError> {
    if value > limit {
        return Err(bad_request(format!("{name} may be {limit} at most, not {value}")));
    }
    Ok(())
}

pub(crate) fn bad_request(message: impl Into<String>) -> ApiError {
    refuse(StatusCode::BAD_REQUEST, message)
}

pub(crate) fn not_found(message: impl Into<String>) -> ApiError {
    refuse(StatusCode::NOT_FOUND, message)
}

pub(crate) fn no_broker(namespace: &str, name: &str) -> ApiError {
    not_found(format!("there is no Broker {namespace}/{name}"))
}

pub(crate) fn unavailable(cause: impl ToString) -> ApiError {
    refuse(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
}

pub(crate) fn refuse(code: StatusCode, message: impl Into<String>) -> ApiError {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    ApiError::new(code.as_u16(), &reason, message)
}
