//! One Trigger: its row, its settings in force, its last errors and where its backlog is.

use std::cmp::Reverse;
use std::collections::HashSet;

use axum::Json;
use axum::extract::{Path, State};
use serde::Serialize;
use serde_json::{Value, json};
use switchyard_control::{ApiError, Rights};
use switchyard_model::progress::TriggerReport;
use switchyard_model::{Delivery, Order, Rule};
use switchyard_resources::{Kind, LastError};
use url::Url;

use super::rows::{TriggerRow, count_letters};
use crate::Admin;
use crate::request::{not_found, read};
use crate::time::from_millis;

const MAX_ERRORS: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Details {
    #[serde(flatten)]
    row: TriggerRow,
    paused: bool,
    dead_letter_sink: Option<String>,
    rule: Option<Rule>,
    delivery: Option<Value>,
    /// Newest first, and each message once.
    last_errors: Vec<LastError>,
    /// Those with a backlog.
    partitions: Vec<Value>,
}

pub(super) async fn details(
    State(admin): State<Admin>,
    Path((namespace, name)): Path<(String, String)>,
    rights: Rights,
) -> Result<Json<Details>, ApiError> {
    rights.require(read(Kind::Trigger).within(&*namespace).named(&name)).await?;
    let table = admin.routes.current();
    let absent = || {
        let message = format!("there is no Trigger {namespace}/{name}, or it has never been Ready");
        not_found(message)
    };
    let mut routes = table.triggers().values();
    let route = routes.find(|it| !it.deleted && it.name == name && it.namespace == namespace);
    let route = route.ok_or_else(absent)?;
    let broker = table.brokers().get(&route.broker).ok_or_else(absent)?;
    let (survey, rates, errors, letters) = tokio::join!(
        admin.observer.survey(std::slice::from_ref(&route.uid)),
        admin.traffic.rates(),
        admin.traffic.errors(&route.uid),
        count_letters(&admin.storage, broker),
    );
    let status = survey.trigger(&route.uid).ok_or_else(absent)?;
    let rates = rates.get(&route.uid).copied().unwrap_or_default();
    let parts = admin.observer.partitions(broker, &route.uid).await;
    let delivery = route.delivery.as_ref();
    let sink = delivery.and_then(|it| it.dead_letter_sink.as_ref()).map(|it| it.url.to_string());
    // A guest's dead-letter sink may be its host's.
    let origin = |url: String| Some(Url::parse(&url).ok()?.origin().ascii_serialization());
    Ok(Json(Details {
        row: TriggerRow::new(route, broker, status, rates, letters.as_ref()),
        paused: delivery.is_some_and(|it| it.paused),
        dead_letter_sink: if broker.namespace == namespace { sink } else { sink.and_then(origin) },
        rule: route.rules.last().map(|version| version.rule.clone()),
        delivery: delivery.map(policy),
        partitions: parts.iter().filter(|(_, part)| part.backlog > 0).map(backlog).collect(),
        last_errors: last_errors(errors, parts),
    }))
}

fn policy(delivery: &Delivery) -> Value {
    let order = match delivery.order {
        Order::None => "none",
        Order::Partition => "partition",
        Order::Key => "key",
    };
    json!({
        "retries": delivery.retry.retries,
        "backoffPolicy": if delivery.retry.linear { "linear" } else { "exponential" },
        "backoffDelaySeconds": delivery.retry.delay.as_secs_f64(),
        "timeoutSeconds": delivery.timeout.as_secs_f64(),
        "order": order,
        "maxInFlight": delivery.max_in_flight,
    })
}

fn backlog((partition, part): &(u32, TriggerReport)) -> Value {
    let oldest = part.oldest.and_then(from_millis);
    json!({"partition": partition, "backlog": part.backlog, "oldestUnsettledTime": oldest})
}

fn last_errors(mut errors: Vec<(u64, String)>, parts: Vec<(u32, TriggerReport)>) -> Vec<LastError> {
    errors.extend(parts.into_iter().filter_map(|(_, part)| part.last_error));
    errors.sort_by_key(|(at, _)| Reverse(*at));
    let mut seen = HashSet::new();
    let distinct = errors.into_iter().filter(|(_, message)| seen.insert(message.clone()));
    let errors =
        distinct.filter_map(|(at, message)| Some(LastError { time: from_millis(at)?, message }));
    errors.take(MAX_ERRORS).collect()
}
