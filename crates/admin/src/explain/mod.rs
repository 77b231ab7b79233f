//! Which Triggers of a Broker would get an event.

mod report;

use std::collections::BTreeSet;

use axum::extract::{Path, Request, State};
use axum::routing::post;
use axum::{Json, Router};
use switchyard_control::{Allowance, ApiError, Rights, read_body};
use switchyard_resources::Kind;
use switchyard_runtime::off_thread;

pub use self::report::{EventStatus, MAX_EVENT_BYTES, Report, Stage, Verdict};
use crate::request::{bad_request, no_broker, read};
use crate::{API, Admin};

/// Each explanation compiles every filter of its Broker, so few may run at a time.
static RUNNING: Allowance = Allowance::new("explanations", 2, 4);

pub(crate) fn routes() -> Router<Admin> {
    let path = format!("{API}/namespaces/{{namespace}}/brokers/{{broker}}/explain");
    Router::new().route(&path, post(explain))
}

async fn explain(
    State(admin): State<Admin>,
    Path((namespace, name)): Path<(String, String)>,
    rights: Rights,
    request: Request,
) -> Result<Json<Report>, ApiError> {
    rights.require(read(Kind::Broker).within(&*namespace).named(&name)).await?;
    let (body, in_memory) = read_body(&rights, request.into_body(), MAX_EVENT_BYTES).await?;
    let table = admin.routes.current();
    let broker = table.broker_named(&namespace, &name).cloned();
    let broker = broker.ok_or_else(|| no_broker(&namespace, &name))?;
    let running = rights.hold(&RUNNING, 1)?;
    let work = off_thread(move || {
        let _held = (running, in_memory);
        let event = switchyard_event::json::decode(body)
            .map_err(|why| bad_request(format!("not a CloudEvent: {why}")))?;
        Ok::<_, ApiError>(Report::of(&table, &broker.uid, &event))
    });
    Ok(Json(readable_part(work.await?, &rights).await?))
}

/// A verdict quotes its Trigger's filter, which may be a guest's.
async fn readable_part(mut report: Report, rights: &Rights) -> Result<Report, ApiError> {
    let namespaces: BTreeSet<_> =
        report.items.iter().map(|it| it.explanation.namespace.clone()).collect();
    for namespace in namespaces {
        if !rights.allow(read(Kind::Trigger).within(&*namespace)).await? {
            report.items.retain(|it| it.explanation.namespace != namespace);
        }
    }
    Ok(report)
}
