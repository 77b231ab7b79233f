//! Kubernetes Events for changes of `Ready`, and for warnings as they come and go.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use switchyard_resources::{Condition, ConditionStatus, Conditions, DELIVERING, READY};
use switchyard_telemetry::Throttle;
use tokio::time::Instant;

use super::seen::Seen;
use super::{Latest, next};
use crate::key::Key;
use crate::store::kubernetes::calls::call;

const OBJECTS_PER_ROUND: usize = 10;
static REFUSALS: Throttle = Throttle::new();
/// Between one object's Events. What comes and goes meanwhile is not told.
const PAUSE: Duration = Duration::from_secs(5);
const COMPONENT: &str = "switchyard-controller";
/// Leaves room in an Event's name for the part that makes it unique.
const MAX_NAME_STEM: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Notice {
    pub(super) warning: bool,
    pub(super) reason: String,
    pub(super) message: String,
}

/// The reason last told of each condition that is worth telling of; `None` while it holds.
type Reasons = BTreeMap<String, Option<String>>;

#[derive(Default)]
struct Told {
    reasons: Reasons,
    at: Option<Instant>,
}

pub(super) async fn run(client: &Client, mut latest: Latest) {
    // Earlier leaders have told of all that is so already.
    let known = |seen: &Seen| {
        let reasons = news(&seen.status.conditions, &Reasons::new()).0;
        (seen.metadata.uid.clone(), Told { reasons, at: None })
    };
    let mut told: HashMap<_, _> = latest.borrow().values().map(|seen| known(seen)).collect();
    while let Some(objects) = next(&mut latest).await {
        let (mut earlier, mut due) = (std::mem::take(&mut told), Vec::new());
        for (key, seen) in &*objects {
            let last = earlier.remove(&seen.metadata.uid).unwrap_or_default();
            let (reasons, notices) = news(&seen.status.conditions, &last.reasons);
            if !notices.is_empty() && last.at.is_none_or(|at| at.elapsed() >= PAUSE) {
                due.push((key, seen, reasons, notices, last.at));
            }
            told.insert(seen.metadata.uid.clone(), last);
        }
        due.sort_by_key(|(.., notices, at)| (!notices.iter().any(|it| it.warning), *at));
        'round: for (key, seen, reasons, notices, _) in due.into_iter().take(OBJECTS_PER_ROUND) {
            for notice in notices {
                if !record(client, key, seen, notice).await {
                    break 'round;
                }
            }
            told.insert(seen.metadata.uid.clone(), Told { reasons, at: Some(Instant::now()) });
        }
    }
}

/// What there is to tell, and what will then have been told.
fn news(conditions: &Conditions, told: &Reasons) -> (Reasons, Vec<Notice>) {
    let (mut reasons, mut notices) = (told.clone(), Vec::new());
    reasons.retain(|kind, _| conditions.get(kind).is_some());
    for Condition { kind, status, reason, message, severity, .. } in &conditions.0 {
        let repeats_ready = kind == DELIVERING && !conditions.is_ready();
        let matters = kind == READY || (severity == "Warning" && !repeats_ready);
        if !matters || *status == ConditionStatus::Unknown {
            continue;
        }
        let now = (*status == ConditionStatus::False).then(|| reason.clone());
        let before = reasons.insert(kind.clone(), now.clone());
        let is_news = before.map_or(now.is_some() || kind == READY, |before| before != now);
        notices.extend(is_news.then(|| Notice {
            warning: now.is_some(),
            message: if now.is_some() { message.clone() } else { format!("{kind} is now True") },
            reason: now.unwrap_or_else(|| kind.clone()),
        }));
    }
    (reasons, notices)
}

/// Returns false if it is worth trying again.
pub(super) async fn record(client: &Client, key: &Key, about: &Seen, notice: Notice) -> bool {
    let now = Timestamp::now();
    let stem = format!("{:.MAX_NAME_STEM$}", key.name());
    let name = format!("{}.{:x}", stem.trim_end_matches(['.', '-']), now.as_nanosecond());
    let event = Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: key.kind().map(|it| it.stored_version().into()),
            kind: key.kind().map(|it| it.name().into()),
            namespace: Some(key.namespace().into()),
            name: Some(key.name().into()),
            uid: Some(about.metadata.uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some(if notice.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(notice.reason),
        message: Some(notice.message),
        source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
        count: Some(1),
        first_timestamp: Some(Time(now)),
        last_timestamp: Some(Time(now)),
        ..Event::default()
    };
    let events = Api::namespaced(client.clone(), key.namespace());
    let Err(error) = call(events.create(&PostParams::default(), &event)).await else {
        return true;
    };
    // Any answer, even a webhook's 500, may concern this namespace alone.
    let refused = error.code.is_some_and(|code| code != 429);
    if refused && REFUSALS.allows() {
        tracing::warn!(namespace = key.namespace(), %error, "an Event about {key} was refused");
    }
    refused
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_are_told() {
        let mut told = Reasons::new();
        let mut tell = |conditions: &[Condition]| {
            let (reasons, notices) = news(&Conditions(conditions.to_vec()), &told);
            told = reasons;
            notices.into_iter().map(|notice| notice.reason).collect::<Vec<_>>().join(",")
        };
        let (ready, flowing) = (Condition::ok(READY), Condition::ok(DELIVERING).warning());
        let held = |reason, message| Condition::failed(DELIVERING, reason, message).warning();
        assert_eq!(tell(&[Condition::unknown(READY, "NoLog", "")]), "");
        assert_eq!(tell(&[flowing.clone(), ready.clone()]), "Ready");
        assert_eq!(tell(&[held("Stalled", "1 record"), ready.clone()]), "Stalled");
        assert_eq!(tell(&[held("Stalled", "2 records"), ready.clone()]), "");
        assert_eq!(tell(&[flowing, ready]), "Delivering");
        assert_eq!(tell(&[held("Paused", ""), Condition::failed(READY, "Gone", "")]), "Gone");
    }
}
