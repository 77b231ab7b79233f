//! The admin port: probes, metrics, dead letters and explanations, around the resource API.

mod activity;
mod connections;
mod explain;
mod flags;
mod guard;
mod hosts;
mod ports;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use switchyard_control::{Action, Allowance, ApiError, Rights};
use switchyard_dispatcher::dead_letters::{self, DeadLetter};
use switchyard_resources::{GROUP, SOURCES_GROUP};
use switchyard_routing::Routes;
use switchyard_storage::Storage;

pub(crate) use self::flags::AdminFlags;
pub(super) use self::ports::Ports;

const DEAD_LETTERS: &str =
    "/apis/switchyard.dev/v1/namespaces/{namespace}/brokers/{broker}/deadletters";
const SOURCE_DEAD_LETTERS: &str =
    "/apis/switchyard.dev/v1/namespaces/{namespace}/kafkasources/{source}/deadletters";
/// Dead letters hold payloads, so seeing their Broker or source is not right enough.
const SUBRESOURCE: &str = "deadletters";
const DEFAULT_LISTED: usize = 100;
const MAX_LISTED: usize = 10_000;

/// Each may hold many megabytes.
static LISTINGS: Allowance = Allowance::new("listings of dead letters", 4, 32);

#[derive(Clone)]
pub(super) struct Admin {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) routes: Routes,
    pub(super) ready: Arc<AtomicBool>,
}

impl Admin {
    /// What `--metrics-addr` serves.
    fn monitoring(&self) -> Router {
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }

    fn around(&self, resource_api: Router) -> Router {
        Router::new()
            .route(DEAD_LETTERS, get(list_dead_letters))
            .route(SOURCE_DEAD_LETTERS, get(list_source_dead_letters))
            .route(explain::PATH, post(explain::explain))
            .with_state(self.clone())
            .merge(self.monitoring())
            .fallback_service(resource_api)
    }
}

async fn metrics(rights: Rights) -> Result<impl IntoResponse, ApiError> {
    rights.require(Action::read_path("/metrics")).await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], switchyard_telemetry::render_metrics()))
}

async fn readiness(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    if admin.ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n")
    }
}

#[derive(Deserialize)]
struct Listing {
    trigger: Option<String>,
    /// Of a guest Trigger.
    #[serde(rename = "triggerNamespace")]
    trigger_namespace: Option<String>,
    limit: Option<usize>,
}

#[derive(Serialize)]
struct DeadLetters {
    items: Vec<DeadLetter>,
}

async fn list_dead_letters(
    State(admin): State<Admin>,
    Path((namespace, name)): Path<(String, String)>,
    Query(listing): Query<Listing>,
    rights: Rights,
) -> Result<Response, ApiError> {
    let reading = Action::read(GROUP, "brokers").subresource(SUBRESOURCE);
    rights.require(reading.within(&*namespace).named(&name)).await?;
    let table = admin.routes.current();
    let Some(broker) = table.broker_named(&namespace, &name) else {
        return Err(no_broker(&namespace, &name));
    };
    list(&admin, &rights, &broker.dead_letters.name, &namespace, listing).await
}

async fn list_source_dead_letters(
    State(admin): State<Admin>,
    Path((namespace, name)): Path<(String, String)>,
    Query(listing): Query<Listing>,
    rights: Rights,
) -> Result<Response, ApiError> {
    let reading = Action::read(SOURCES_GROUP, "kafkasources").subresource(SUBRESOURCE);
    rights.require(reading.within(&*namespace).named(&name)).await?;
    let table = admin.routes.current();
    let mut sources = table.kafka_sources().values();
    match sources.find(|source| source.namespace == namespace && source.name == name) {
        Some(source) => list(&admin, &rights, &source.dead_letters.name, &namespace, listing).await,
        None => Err(refuse(
            StatusCode::NOT_FOUND,
            format!("there is no KafkaSource {namespace}/{name}"),
        )),
    }
}

async fn list(
    admin: &Admin,
    rights: &Rights,
    log: &str,
    namespace: &str,
    listing: Listing,
) -> Result<Response, ApiError> {
    let held = rights.hold(&LISTINGS, 1)?;
    let limit = listing.limit.unwrap_or(DEFAULT_LISTED).min(MAX_LISTED);
    let namespace = listing.trigger_namespace.as_deref().unwrap_or(namespace);
    let trigger = listing.trigger.as_deref().map(|name| (namespace, name));
    match dead_letters::list(&*admin.storage, log, trigger, limit).await {
        Ok(items) => {
            Ok(Json(DeadLetters { items }).into_response().map(|body| held.until_sent(body)))
        }
        Err(error) => Err(refuse(StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
    }
}

fn no_broker(namespace: &str, name: &str) -> ApiError {
    refuse(StatusCode::NOT_FOUND, format!("there is no Broker {namespace}/{name}"))
}

fn refuse(code: StatusCode, message: String) -> ApiError {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    ApiError::new(code.as_u16(), &reason, message)
}
