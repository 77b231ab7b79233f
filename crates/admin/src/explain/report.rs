//! The answer to `explain`, worked out alike by the server and from manifests.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use switchyard_event::Event;
use switchyard_filter::{Candidate, Explanation, FilterInput};
use switchyard_model::RoutingTable;

/// The largest event that can be explained, in the JSON format.
pub const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Matches first, and then by name.
    pub items: Vec<Verdict>,
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    #[serde(flatten)]
    pub explanation: Explanation,
    /// Whether the Trigger keeps its events as a backlog for now, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holding: Option<bool>,
}

/// The delivery status of a stored event for one Trigger.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventStatus {
    #[serde(flatten)]
    pub explanation: Explanation,
    #[serde(rename = "standing")]
    pub stage: Stage,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_attempt_time: Option<jiff::Timestamp>,
    /// While retrying, the Trigger's last on that partition, which may be another event's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    DeadLettered,
    DeadLettering,
    Retrying,
    Waiting,
    Skipped,
    /// Delivered or dead-lettered, and the stores cannot tell which.
    Settled,
    Delivered,
    NotMatched,
    /// The filter that was in force for the event, if any, is no longer known.
    Unknown,
}

impl EventStatus {
    pub(crate) fn new(explanation: Explanation, stage: Stage, detail: &str) -> Self {
        let (attempts, next_attempt_time, last_error) = Default::default();
        let detail = detail.into();
        Self { explanation, stage, detail, attempts, next_attempt_time, last_error }
    }
}

impl Report {
    /// Evaluates every Trigger of the Broker, so it may take long.
    pub fn of(table: &RoutingTable, broker_uid: &str, event: &Event) -> Self {
        let routes: Vec<_> = table.triggers_of(broker_uid).values().cloned().collect();
        let delivering: HashSet<_> = (routes.iter())
            .filter(|route| !route.deleted && route.delivery.is_some())
            .map(|route| (&route.namespace, &route.name))
            .collect();
        let stored = as_stored(table, broker_uid, event);
        // At this place in the log, every Trigger's newest rule is in force.
        let newest = routes.iter().filter_map(|route| route.rules.last());
        let offset = newest.map(|version| version.start(0)).max().unwrap_or(0);
        let subject = FilterInput::new(Arc::new(Candidate::new(&stored, 0, offset)));
        let verdict = |explanation: Explanation| {
            let delivers = delivering.contains(&(&explanation.namespace, &explanation.trigger));
            Verdict { explanation, holding: Some(!delivers) }
        };
        let mut items: Vec<_> =
            switchyard_filter::explain(&routes, &subject).into_iter().map(verdict).collect();
        items.sort_by_cached_key(|each| {
            (!each.explanation.matched, each.explanation.trigger.clone())
        });
        Self { items }
    }
}

/// Adds the attributes that the ingress would add, and that a filter can see.
fn as_stored(table: &RoutingTable, broker_uid: &str, event: &Event) -> Event {
    const ARRIVAL_TIME: &str = "knativearrivaltime";
    const SOURCE_ID: &str = "sourceid";
    let mut stored = event.edit(|_, name| name != ARRIVAL_TIME);
    stored.attribute(ARRIVAL_TIME, &jiff::Timestamp::now().to_string());
    let source = event.attribute("source").filter(|_| event.attribute(SOURCE_ID).is_none());
    if let Some(uid) = source.and_then(|source| table.source_id(broker_uid, source)) {
        stored.attribute(SOURCE_ID, uid);
    }
    stored.build()
}
