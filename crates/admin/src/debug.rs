//! Looking into one process: its log level and its CPU profile.

use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use switchyard_control::{Action, ApiError, Rights, read_body};
use switchyard_runtime::off_thread;
use switchyard_telemetry::{LevelSource, Profiler, log_level, set_log_level};
use tokio::sync::Mutex;

use crate::Admin;
use crate::request::{bad_request, not_found, refuse};

const LOG_LEVEL: &str = "/debug/loglevel";
const PROFILE: &str = "/debug/pprof/profile";
const MAX_BODY_BYTES: usize = 4096;
const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 300;

static PROFILING: Mutex<()> = Mutex::const_new(());

pub(super) fn log_level_routes() -> Router {
    Router::new().route(LOG_LEVEL, get(show_level).put(set_level).delete(reset_level))
}

/// Also for the metrics port, since on Kubernetes only controllers can check a caller's rights.
pub(super) fn profile_route() -> Router<Admin> {
    Router::new().route(PROFILE, get(profile))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Level {
    level: String,
}

async fn show_level(rights: Rights) -> Result<Json<Level>, ApiError> {
    rights.require(Action::read_path(LOG_LEVEL)).await?;
    Ok(Json(Level { level: log_level() }))
}

async fn set_level(rights: Rights, request: Request) -> Result<Json<Level>, ApiError> {
    rights.require(Action::write_path(LOG_LEVEL)).await?;
    let (body, _held) = read_body(&rights, request.into_body(), MAX_BODY_BYTES).await?;
    let wanted: Level = serde_json::from_slice(&body).map_err(|why| {
        bad_request(format!(r#"expected {{"level": "debug"}} or the like: {why}"#))
    })?;
    change_level(Some(&wanted.level))
}

async fn reset_level(rights: Rights) -> Result<Json<Level>, ApiError> {
    rights.require(Action::write_path(LOG_LEVEL)).await?;
    change_level(None)
}

fn change_level(level: Option<&str>) -> Result<Json<Level>, ApiError> {
    set_log_level(LevelSource::Request, level).map_err(bad_request)?;
    Ok(Json(Level { level: log_level() }))
}

#[derive(Deserialize)]
struct Length {
    seconds: Option<String>,
}

async fn profile(
    State(admin): State<Admin>,
    rights: Rights,
    Query(length): Query<Length>,
) -> Result<impl IntoResponse, ApiError> {
    rights.require(Action::read_path(PROFILE)).await?;
    let by_config_map = admin.routes.current().observability().is_some_and(|it| it.profiling);
    if !admin.profiling && !by_config_map {
        let message = "profiling is off; turn it on with --profiling, or with runtime-profiling \
                       in config-observability";
        return Err(not_found(message));
    }
    let seconds = length.seconds.map_or(Some(DEFAULT_SECONDS), |text| text.parse().ok());
    let seconds = seconds.filter(|seconds| (1..=MAX_SECONDS).contains(seconds));
    let seconds =
        seconds.ok_or_else(|| bad_request(format!("seconds must be from 1 to {MAX_SECONDS}")))?;
    let turn = PROFILING.try_lock();
    let turn = turn.map_err(|_| refuse(StatusCode::CONFLICT, "a profile is being taken"))?;
    // The turn goes with the profiler, so it is not free too early if the caller leaves.
    let running = off_thread(move || Profiler::start().map(|profiler| (profiler, turn)));
    let running = running.await.map_err(failed)?;
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    let profile = off_thread(move || {
        let (profiler, _turn) = running;
        profiler.finish()
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], profile.await.map_err(failed)?))
}

fn failed(why: String) -> ApiError {
    refuse(StatusCode::INTERNAL_SERVER_ERROR, why)
}
