//! The admin port: probes, metrics, dead letters and explanations, around the resource API.

mod explain;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;
use switchyard_dispatcher::dead_letters::{self, DeadLetter};
use switchyard_routing::Routes;
use switchyard_storage::Storage;

use crate::explanation::MAX_EVENT_BYTES;

const DEAD_LETTERS: &str =
    "/apis/switchyard.dev/v1/namespaces/{namespace}/brokers/{broker}/deadletters";
const SOURCE_DEAD_LETTERS: &str =
    "/apis/switchyard.dev/v1/namespaces/{namespace}/kafkasources/{source}/deadletters";
const DEFAULT_LISTED: usize = 100;
const MAX_LISTED: usize = 10_000;

#[derive(Clone)]
pub(super) struct Admin {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) routes: Routes,
    pub(super) ready: Arc<AtomicBool>,
}

impl Admin {
    pub(super) fn around(self, resource_api: Router) -> Router {
        let metrics = async || {
            ([(CONTENT_TYPE, "text/plain; version=0.0.4")], switchyard_telemetry::render_metrics())
        };
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .route(DEAD_LETTERS, get(list_dead_letters))
            .route(SOURCE_DEAD_LETTERS, get(list_source_dead_letters))
            .route(
                explain::PATH,
                post(explain::explain).layer(DefaultBodyLimit::max(MAX_EVENT_BYTES)),
            )
            .with_state(self)
            .fallback_service(resource_api)
    }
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
) -> Response {
    let table = admin.routes.current();
    let Some(broker) = table.broker_named(&namespace, &name) else {
        return no_broker(&namespace, &name);
    };
    list(&admin, &broker.dead_letters.name, listing).await
}

async fn list_source_dead_letters(
    State(admin): State<Admin>,
    Path((namespace, name)): Path<(String, String)>,
    Query(listing): Query<Listing>,
) -> Response {
    let table = admin.routes.current();
    let mut sources = table.kafka_sources().values();
    match sources.find(|source| source.namespace == namespace && source.name == name) {
        Some(source) => list(&admin, &source.dead_letters.name, listing).await,
        None => {
            refuse(StatusCode::NOT_FOUND, format!("there is no KafkaSource {namespace}/{name}"))
        }
    }
}

async fn list(admin: &Admin, log: &str, listing: Listing) -> Response {
    let limit = listing.limit.unwrap_or(DEFAULT_LISTED).min(MAX_LISTED);
    match dead_letters::list(&*admin.storage, log, listing.trigger.as_deref(), limit).await {
        Ok(items) => Json(DeadLetters { items }).into_response(),
        Err(error) => refuse(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}

fn no_broker(namespace: &str, name: &str) -> Response {
    refuse(StatusCode::NOT_FOUND, format!("there is no Broker {namespace}/{name}"))
}

fn refuse(code: StatusCode, message: String) -> Response {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": message,
    });
    (code, Json(status)).into_response()
}
