//! Which Triggers of a Broker would get an event.

use axum::Json;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tokio::sync::Semaphore;

use super::{Admin, no_broker, refuse};
use crate::explanation::{MAX_EVENT_BYTES, Report};

pub(super) const PATH: &str =
    "/apis/switchyard.dev/v1/namespaces/{namespace}/brokers/{broker}/explain";

/// Each explanation compiles every filter of its Broker, so few may run at a time.
const MAX_RUNNING: usize = 4;
static RUNNING: Semaphore = Semaphore::const_new(MAX_RUNNING);

pub(super) async fn explain(
    State(admin): State<Admin>,
    Path((namespace, name)): Path<(String, String)>,
    body: Result<Bytes, BytesRejection>,
) -> Response {
    let body = match body {
        Ok(body) => body,
        Err(error) if error.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            return refuse(error.status(), format!("the event is over {MAX_EVENT_BYTES} bytes"));
        }
        Err(error) => return refuse(error.status(), error.body_text()),
    };
    let table = admin.routes.current();
    let Some(broker) = table.broker_named(&namespace, &name).cloned() else {
        return no_broker(&namespace, &name);
    };
    let Ok(permit) = RUNNING.try_acquire() else {
        let message = format!("{MAX_RUNNING} events are being explained already; try again");
        return refuse(StatusCode::TOO_MANY_REQUESTS, message);
    };
    let work = tokio::task::spawn_blocking(move || {
        let _running = permit;
        match switchyard_event::json::decode(body) {
            Ok(event) => Json(Report::of(&table, &broker.uid, &event)).into_response(),
            Err(error) => refuse(StatusCode::BAD_REQUEST, format!("not a CloudEvent: {error}")),
        }
    });
    work.await.unwrap_or_else(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
