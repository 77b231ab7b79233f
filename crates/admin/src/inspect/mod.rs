//! Read-only routes: a Broker's events, and the health of Brokers and Triggers.

mod details;
mod event_view;
mod filter;
mod letters;
mod lines;
mod overview;
mod reading;
mod rows;
mod search;
mod status;
mod tail;
mod trial;

use std::collections::{BTreeSet, HashSet};

use axum::Router;
use axum::routing::{get, post};
use futures_util::{StreamExt, TryStreamExt, stream};
use switchyard_control::{ApiError, Rights};
use switchyard_resources::Kind;

use crate::request::read;
use crate::{API, Admin};

const CONCURRENT_REVIEWS: usize = 4;

pub(super) fn routes() -> Router<Admin> {
    let broker = format!("{API}/namespaces/{{namespace}}/brokers/{{broker}}");
    let trigger = format!("{API}/namespaces/{{namespace}}/triggers/{{trigger}}");
    Router::new()
        .route(&format!("{API}/overview"), get(overview::overview))
        .route(&format!("{trigger}/details"), get(details::details))
        .route(&format!("{broker}/tail"), get(tail::tail))
        .route(&format!("{broker}/filtertrials"), post(trial::trial))
        .route(&format!("{broker}/explain"), get(search::search))
}

/// Those of `namespaces` in which the caller may list this kind.
async fn readable(
    rights: &Rights,
    kind: Kind,
    namespaces: BTreeSet<&str>,
) -> Result<HashSet<String>, ApiError> {
    let (listing, namespaces) =
        (read(kind), namespaces.into_iter().map(String::from).collect::<Vec<_>>());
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
