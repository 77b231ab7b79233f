//! A Trigger's `status.delivery`: how its events are faring now.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Condition;

/// The type of the condition that warns of trouble with delivery.
pub const DELIVERING: &str = "Delivering";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeliveryStatus {
    pub state: DeliveryState,
    /// Why the state is not `Flowing`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Events that are not settled.
    pub backlog: u64,
    /// Records that no dispatcher has yet compared with the filter.
    pub unmatched: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_unsettled_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<LastError>,
    /// Records that retention removed before they were settled.
    pub missed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeliveryState {
    #[default]
    Flowing,
    Paused,
    Unreachable,
    Failing,
    Full,
    Stalled,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LastError {
    pub time: Timestamp,
    pub message: String,
}

impl DeliveryStatus {
    pub fn condition(&self) -> Condition {
        let condition = match (self.state, self.missed) {
            (DeliveryState::Flowing, 0) => Condition::ok(DELIVERING),
            (DeliveryState::Flowing | DeliveryState::Paused, missed @ 1..) => {
                let message = format!("records that retention removed unsettled: {missed}");
                Condition::failed(DELIVERING, "RetentionGap", message)
            }
            (state, _) => Condition::failed(DELIVERING, &format!("{state:?}"), &self.message),
        };
        condition.warning()
    }
}
