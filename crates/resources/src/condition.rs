//! Status conditions, and the `Ready` condition that sums them up.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

pub const READY: &str = "Ready";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: ConditionStatus,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Empty if `Ready` depends on this condition; otherwise `Warning` or `Info`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub severity: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn ok(kind: &str) -> Self {
        Self { kind: kind.to_owned(), status: ConditionStatus::True, ..Self::default() }
    }

    pub fn failed(kind: &str, reason: &str, message: impl Into<String>) -> Self {
        Self { status: ConditionStatus::False, ..Self::ok(kind) }.because(reason, message)
    }

    pub fn unknown(kind: &str, reason: &str, message: impl Into<String>) -> Self {
        Self { status: ConditionStatus::Unknown, ..Self::ok(kind) }.because(reason, message)
    }

    pub fn because(self, reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into(), ..self }
    }

    /// Makes this a warning, which `Ready` does not depend on.
    pub fn warning(self) -> Self {
        Self { severity: "Warning".to_owned(), ..self }
    }

    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.get(READY).is_some_and(Condition::is_true)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces every condition with `current` and adds `Ready`, which repeats the first that is
    /// False, or else the first that is Unknown. The result is sorted by type.
    pub fn update(&mut self, mut current: Vec<Condition>, now: Timestamp) {
        current.retain(|condition| condition.kind != READY);
        current.push(ready(&current));
        current.sort_by(|a, b| a.kind.cmp(&b.kind));
        self.0 = current.into_iter().map(|condition| self.stamped(condition, now)).collect();
    }

    /// Sets one condition, and `Ready` to match.
    pub fn set(&mut self, condition: Condition, now: Timestamp) {
        let mut current = self.0.clone();
        current.retain(|other| other.kind != condition.kind);
        current.push(condition);
        self.update(current, now);
    }

    /// The time moves only when the status does, so an unchanged object is not written again.
    fn stamped(&self, condition: Condition, now: Timestamp) -> Condition {
        let since = self
            .get(&condition.kind)
            .filter(|earlier| earlier.status == condition.status)
            .and_then(|earlier| earlier.last_transition_time)
            .or_else(|| Timestamp::from_second(now.as_second()).ok());
        Condition { last_transition_time: since, ..condition }
    }
}

fn ready(conditions: &[Condition]) -> Condition {
    let first = |status| conditions.iter().find(|c| c.severity.is_empty() && c.status == status);
    match first(ConditionStatus::False).or_else(|| first(ConditionStatus::Unknown)) {
        Some(cause) => Condition { kind: READY.to_owned(), ..cause.clone() },
        None => Condition::ok(READY),
    }
}

/// A status is ours to rewrite, so one that cannot be read counts as empty.
pub(crate) fn status_or_empty<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    let status = serde_json::Value::deserialize(deserializer)?;
    Ok(serde_json::from_value(status).unwrap_or_default())
}
