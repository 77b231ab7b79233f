//! How a Trigger or a Broker is doing, in one row.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use switchyard_control::Survey;
use switchyard_delivery::dead_letters;
use switchyard_delivery::traffic::Rates;
use switchyard_model::{BrokerRoute, TriggerRoute, Uid};
use switchyard_resources::{DeliveryState, DeliveryStatus, LastError};
use switchyard_storage::Storage;

/// An event that has waited this many seconds is worth a look.
const OLD: u64 = 60;
const COUNTING_DEADLINE: Duration = Duration::from_secs(2);

/// One Broker's open dead letters, by the namespace and name of their Trigger.
pub(super) type LetterCounts = BTreeMap<(String, String), u64>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Health {
    Critical,
    Warning,
    #[default]
    Ok,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TriggerRow {
    pub(super) namespace: String,
    pub(super) name: String,
    uid: Uid,
    pub(super) broker: String,
    pub(super) broker_namespace: String,
    pub(super) subscriber: Option<String>,
    pub(super) state: &'static str,
    pub(super) health: Health,
    message: String,
    backlog: u64,
    unmatched: u64,
    oldest_unsettled_time: Option<Timestamp>,
    oldest_age_seconds: Option<u64>,
    missed: u64,
    dead_letters: Option<u64>,
    delivered_per_second: f64,
    failed_per_second: f64,
    dead_lettered_per_second: f64,
    last_error: Option<LastError>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BrokerRow {
    pub(super) namespace: String,
    pub(super) name: String,
    uid: Uid,
    partitions: u32,
    pub(super) state: &'static str,
    pub(super) health: Health,
    message: String,
    pub(super) accepted_per_second: Option<f64>,
    #[serde(flatten)]
    sums: Sums,
}

/// Over some Triggers.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Sums {
    triggers: usize,
    troubled: usize,
    delivered_per_second: f64,
    failed_per_second: f64,
    backlog: u64,
    oldest_age_seconds: Option<u64>,
    dead_letters: Option<u64>,
}

/// `None` while they cannot be told in time. The next call goes on where this one stopped.
pub(super) async fn count_letters(
    storage: &Arc<dyn Storage>,
    broker: &BrokerRoute,
) -> Option<LetterCounts> {
    let counting = dead_letters::counts(storage, &broker.dead_letters.name);
    tokio::time::timeout(COUNTING_DEADLINE, counting).await.ok()?.ok()
}

impl TriggerRow {
    pub(super) fn new(
        route: &TriggerRoute,
        broker: &BrokerRoute,
        status: DeliveryStatus,
        rates: Rates,
        letters: Option<&LetterCounts>,
    ) -> Self {
        let names = (route.namespace.clone(), route.name.clone());
        let age = |since| Timestamp::now().duration_since(since).as_secs().try_into().unwrap_or(0);
        let dead_letters = letters.map(|counts| counts.get(&names).copied().unwrap_or(0));
        let oldest_age_seconds = status.oldest_unsettled_time.map(age);
        let has_cause_for_concern = rates.failed > 0.0
            || (status.backlog > 0 && status.last_error.is_some())
            || status.missed > 0
            || dead_letters > Some(0)
            || oldest_age_seconds > Some(OLD);
        let (state, health) = match status.state {
            DeliveryState::Flowing if rates.failed > rates.delivered => {
                ("Failing", Health::Critical)
            }
            DeliveryState::Flowing if has_cause_for_concern => ("Flowing", Health::Warning),
            DeliveryState::Flowing => ("Flowing", Health::Ok),
            DeliveryState::Paused if route.delivery.is_some() => ("Paused", Health::Warning),
            DeliveryState::Paused if status.backlog == 0 => ("NotReady", Health::Warning),
            DeliveryState::Paused => ("NotReady", Health::Critical),
            DeliveryState::Unreachable => ("Unreachable", Health::Critical),
            DeliveryState::Failing => ("Failing", Health::Critical),
            DeliveryState::Full => ("Full", Health::Critical),
            DeliveryState::Stalled => ("Stalled", Health::Critical),
        };
        let message = match (status.state, health) {
            (DeliveryState::Flowing, Health::Critical) => "recent attempts mostly fail".into(),
            _ => status.message,
        };
        Self {
            namespace: names.0,
            name: names.1,
            uid: route.uid.clone(),
            broker: broker.name.clone(),
            broker_namespace: broker.namespace.clone(),
            subscriber: route.delivery.as_ref().map(|it| it.subscriber.url.to_string()),
            state,
            health,
            message,
            backlog: status.backlog,
            unmatched: status.unmatched,
            oldest_unsettled_time: status.oldest_unsettled_time,
            oldest_age_seconds,
            missed: status.missed,
            dead_letters,
            delivered_per_second: rates.delivered,
            failed_per_second: rates.failed,
            dead_lettered_per_second: rates.dead_lettered,
            last_error: status.last_error,
        }
    }

    /// Worst first. Healthy ones go by name, so that they keep their places.
    pub(super) fn rank(&self) -> impl Ord {
        let at_stake = at_stake(self.health, self.backlog, self.dead_letters);
        (self.health, at_stake, &self.namespace, &self.name)
    }
}

impl BrokerRow {
    /// `letters` include those of Triggers that are gone.
    pub(super) fn new(
        broker: &BrokerRoute,
        survey: &Survey,
        triggers: &[TriggerRow],
        letters: Option<&LetterCounts>,
    ) -> Self {
        let stall = survey.stall(&broker.uid);
        let worst = triggers.iter().map(|row| row.health).min().unwrap_or_default();
        let dead_letters = letters.map(|counts| counts.values().sum());
        Self {
            namespace: broker.namespace.clone(),
            name: broker.name.clone(),
            uid: broker.uid.clone(),
            partitions: broker.partitions,
            state: if stall.is_some() { "Stalled" } else { "Flowing" },
            health: if stall.is_some() { Health::Critical } else { worst },
            message: stall.unwrap_or_default(),
            accepted_per_second: survey.accepted_per_second(&broker.uid),
            sums: Sums { dead_letters, ..Sums::of(triggers) },
        }
    }

    pub(super) fn rank(&self) -> impl Ord {
        let at_stake = at_stake(self.health, self.sums.backlog, self.sums.dead_letters);
        (self.health, at_stake, &self.namespace, &self.name)
    }
}

impl Sums {
    pub(super) fn of(rows: &[TriggerRow]) -> Self {
        // An empty sum of floats is negative zero.
        let total = |rate: fn(&TriggerRow) -> f64| rows.iter().map(rate).fold(0.0, |a, b| a + b);
        Self {
            triggers: rows.len(),
            troubled: rows.iter().filter(|row| row.health != Health::Ok).count(),
            delivered_per_second: total(|row| row.delivered_per_second),
            failed_per_second: total(|row| row.failed_per_second),
            backlog: rows.iter().map(|row| row.backlog).fold(0, u64::saturating_add),
            oldest_age_seconds: rows.iter().filter_map(|row| row.oldest_age_seconds).max(),
            dead_letters: Some(rows.iter().filter_map(|row| row.dead_letters).sum()),
        }
    }
}

fn at_stake(health: Health, backlog: u64, dead_letters: Option<u64>) -> Reverse<u64> {
    let events = backlog.saturating_add(dead_letters.unwrap_or(0));
    Reverse(if health == Health::Ok { 0 } else { events })
}
