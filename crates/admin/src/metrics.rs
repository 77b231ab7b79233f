//! `/metrics`.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use switchyard_control::{Action, ApiError, Rights};
use switchyard_runtime::off_thread;
use switchyard_telemetry::{metrics_enabled, render_metrics};
use tokio::sync::Mutex;

use crate::request::not_found;

/// Scrapes take turns, so that many at once use one core and one copy of the series.
static TURN: Mutex<()> = Mutex::const_new(());

pub(super) async fn scrape(rights: Rights) -> Result<impl IntoResponse, ApiError> {
    rights.require(Action::read_path("/metrics")).await?;
    if !metrics_enabled() {
        return Err(not_found("metrics are turned off; see --metrics"));
    }
    let turn = TURN.lock().await;
    let text = off_thread(move || {
        let _turn = turn;
        render_metrics()
    })
    .await;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
