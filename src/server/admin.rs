//! The admin port: probes, metrics, dead letters and explanations, around the resource API.

mod activity;
mod connections;
mod dead_letters;
mod debug;
mod explain;
mod flags;
mod guard;
mod hosts;
mod metrics;
mod moves;
mod ports;
mod sight;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use switchyard_control::{ApiError, Observer};
use switchyard_delivery::traffic::Traffic;
use switchyard_intake::Intake;
use switchyard_revisions::Routes;
use switchyard_storage::Storage;

pub(crate) use self::flags::AdminFlags;
pub(super) use self::ports::Ports;

#[derive(Clone)]
pub(super) struct Admin {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) routes: Routes,
    pub(super) intake: Intake,
    pub(super) ready: Arc<AtomicBool>,
    pub(super) observer: Arc<Observer>,
    pub(super) traffic: Arc<Traffic>,
}

impl Admin {
    /// What `--metrics-addr` serves.
    fn monitoring(&self) -> Router {
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics::scrape))
            .with_state(self.clone())
    }

    fn around(&self, resource_api: Router) -> Router {
        Router::new()
            .merge(moves::routes())
            .route(explain::PATH, post(explain::explain))
            .merge(sight::routes())
            .with_state(self.clone())
            .merge(dead_letters::routes(self))
            .merge(self.monitoring())
            .merge(switchyard_console::router())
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

fn no_broker(namespace: &str, name: &str) -> ApiError {
    refuse(StatusCode::NOT_FOUND, format!("there is no Broker {namespace}/{name}"))
}

fn refuse(code: StatusCode, message: String) -> ApiError {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    ApiError::new(code.as_u16(), &reason, message)
}
