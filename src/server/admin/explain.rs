//! Which Triggers of a Broker would get an event.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use switchyard_control::{Action, Allowance, ApiError, Rights, read_body};
use switchyard_resources::GROUP;

use super::{Admin, no_broker, refuse};
use crate::explanation::{MAX_EVENT_BYTES, Report};

pub(super) const PATH: &str =
    "/apis/switchyard.dev/v1/namespaces/{namespace}/brokers/{broker}/explain";

/// Each explanation compiles every filter of its Broker, so few may run at a time.
static RUNNING: Allowance = Allowance::new("explanations", 2, 4);

pub(super) async fn explain(
    State(admin): State<Admin>,
    Path((namespace, name)): Path<(String, String)>,
    rights: Rights,
    request: Request,
) -> Result<Json<Report>, ApiError> {
    rights.require(Action::read(GROUP, "brokers").within(&*namespace).named(&name)).await?;
    let (body, in_memory) = read_body(&rights, request.into_body(), MAX_EVENT_BYTES).await?;
    let table = admin.routes.current();
    let broker = table.broker_named(&namespace, &name).cloned();
    let broker = broker.ok_or_else(|| no_broker(&namespace, &name))?;
    let running = rights.hold(&RUNNING, 1)?;
    let work = tokio::task::spawn_blocking(move || {
        let _held = (running, in_memory);
        let event = switchyard_event::json::decode(body)
            .map_err(|why| refuse(StatusCode::BAD_REQUEST, format!("not a CloudEvent: {why}")))?;
        Ok::<_, ApiError>(Report::of(&table, &broker.uid, &event))
    });
    let failed = |error: tokio::task::JoinError| {
        refuse(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    };
    Ok(Json(readable_part(work.await.map_err(failed)??, &rights).await?))
}

/// A verdict quotes its Trigger's filter, which may be a guest's.
async fn readable_part(mut report: Report, rights: &Rights) -> Result<Report, ApiError> {
    let namespaces: BTreeSet<_> =
        report.items.iter().map(|it| it.explanation.namespace.clone()).collect();
    for namespace in namespaces {
        if !rights.allow(Action::read(GROUP, "triggers").within(&*namespace)).await? {
            report.items.retain(|it| it.explanation.namespace != namespace);
        }
    }
    Ok(report)
}
