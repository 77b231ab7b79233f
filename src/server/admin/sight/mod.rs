//! Routes that only look: at a Broker's events, and at how Brokers and Triggers are doing.

mod details;
mod fate;
mod lines;
mod overview;
mod reading;
mod rows;
mod search;
mod shown;
mod sieve;
mod tail;
mod trial;
mod whereabouts;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use axum::Router;
use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::routing::{get, post};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use switchyard_control::{Action, ApiError, Rights};
use switchyard_model::BrokerRoute;
use switchyard_resources::GROUP;
use switchyard_storage::StorageError;

use super::{Admin, explain, no_broker, refuse};

const API: &str = "/apis/switchyard.dev/v1";
/// Events hold payloads, so seeing their Broker is not right enough.
const EVENTS: &str = "events";
const CONCURRENT_REVIEWS: usize = 4;

pub(super) fn routes() -> Router<Admin> {
    let broker = format!("{API}/namespaces/{{namespace}}/brokers/{{broker}}");
    let trigger = format!("{API}/namespaces/{{namespace}}/triggers/{{trigger}}");
    Router::new()
        .route(&format!("{API}/overview"), get(overview::overview))
        .route(&format!("{trigger}/details"), get(details::details))
        .route(&format!("{broker}/tail"), get(tail::tail))
        .route(&format!("{broker}/filtertrials"), post(trial::trial))
        .route(explain::PATH, get(search::search))
}

fn reading_events<'a>(namespace: &'a str, broker: &'a str) -> Action<'a> {
    Action::read(GROUP, "brokers").subresource(EVENTS).within(namespace).named(broker)
}

/// The Broker, if the caller may see its events.
async fn open(
    admin: &Admin,
    rights: &Rights,
    (namespace, name): &(String, String),
) -> Result<Arc<BrokerRoute>, ApiError> {
    rights.require(reading_events(namespace, name)).await?;
    let broker = admin.routes.current().broker_named(namespace, name).cloned();
    broker.ok_or_else(|| no_broker(namespace, name))
}

/// Those of `namespaces` in which the caller may list this kind.
async fn readable(
    rights: &Rights,
    plural: &str,
    namespaces: BTreeSet<&str>,
) -> Result<HashSet<String>, ApiError> {
    let (listing, namespaces) =
        (Action::read(GROUP, plural), namespaces.into_iter().map(String::from).collect::<Vec<_>>());
    if namespaces.len() > 1 && rights.allow_in_bulk(listing).await? {
        return Ok(namespaces.into_iter().collect());
    }
    let review = |namespace: String| async move {
        Ok::<_, ApiError>(
            rights.allow_in_bulk(listing.within(&*namespace)).await?.then_some(namespace),
        )
    };
    let reviews = stream::iter(namespaces).map(review).buffer_unordered(CONCURRENT_REVIEWS);
    Ok(reviews.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// Unlike the extractor, it refuses with a `Status`.
fn parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T, ApiError> {
    Query::try_from_uri(uri).map(|Query(it)| it).map_err(|why| bad_request(why.body_text()))
}

fn at_most(name: &str, value: usize, limit: usize) -> Result<usize, ApiError> {
    if value > limit {
        return Err(bad_request(format!("{name} may be {limit} at most, not {value}")));
    }
    Ok(value)
}

fn bad_request(message: String) -> ApiError {
    refuse(StatusCode::BAD_REQUEST, message)
}

fn unavailable(error: StorageError) -> ApiError {
    refuse(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

/// For work that would hold up the async threads.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
