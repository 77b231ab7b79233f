//! What a status says about who sends, and who may.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GROUP;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AuthStatus {
    /// The account that its tokens name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
}

/// A policy that is in force, as a Broker or a sink lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AppliedPolicy {
    pub api_version: String,
    pub name: String,
}

/// What a token for a Broker or a KafkaSink must be made out to.
pub fn audience_of(kind: &str, namespace: &str, name: &str) -> String {
    format!("{GROUP}/{kind}/{namespace}/{name}").to_lowercase()
}
