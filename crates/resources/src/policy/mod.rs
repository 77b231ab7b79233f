//! Knative's EventPolicy: who may send which events to the Brokers and sinks of a namespace.

mod target;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::target::validate_targets;
pub use self::target::{MAX_POLICY_ENTRIES, PolicyTarget};
use crate::condition::status_or_empty;
use crate::error::Problems;
use crate::shape::POLICY_TARGETS;
use crate::{Conditions, Filter, GROUP, ObjectMeta, Reference, from_value, settings};

pub const POLICY_API_VERSION: &str = "eventing.knative.dev/v1alpha1";
pub const MAX_SUBJECT_BYTES: usize = 512;

/// What a token for a Broker or a KafkaSink must be made out to.
pub fn audience_of(kind: &str, namespace: &str, name: &str) -> String {
    format!("{GROUP}/{kind}/{namespace}/{name}").to_lowercase()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventPolicy {
    pub metadata: ObjectMeta,
    pub spec: EventPolicySpec,
    #[serde(deserialize_with = "status_or_empty")]
    pub status: EventPolicyStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventPolicySpec {
    /// What the policy covers in its namespace. With no entries, everything.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<PolicyTarget>,
    /// Who may send. With no entries, nobody.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<PolicySender>,
    /// What they may send. All must pass.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PolicySender {
    /// An object that lists its service accounts in `status.auth`.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
    /// The subject of a token. A `*` at the end makes it a prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EventPolicyStatus {
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The subjects that `spec.from` stands for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<String>,
}

/// A policy that is in force, as a Broker or a sink lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AppliedPolicy {
    pub api_version: String,
    pub name: String,
}

impl EventPolicy {
    /// What can be told of an invalid policy. It names no sender, and covers its whole namespace
    /// unless `to` is sound, so that a slip never leaves a Broker to the default mode.
    pub fn salvaged(object: &Value) -> Self {
        let (mut to, mut problems) = (object["spec"]["to"].clone(), Problems::default());
        POLICY_TARGETS.check(&mut to, "", &mut problems);
        let to: Vec<_> = from_value(&to).unwrap_or_default();
        validate_targets(&to, &mut problems);
        let to = problems.finish(to).unwrap_or_default();
        let rest = json!({"metadata": object["metadata"], "status": object["status"]});
        let spec = EventPolicySpec { to, ..EventPolicySpec::default() };
        Self { spec, ..from_value(&rest).unwrap_or_default() }
    }

    pub(crate) fn validate(&self, problems: &mut Problems) {
        problems.absorb(settings::check_none(&self.metadata, "EventPolicy"));
        validate_targets(&self.spec.to, problems);
        problems.check("spec.from", target::check_length(&self.spec.from));
        for (index, sender) in self.spec.from.iter().enumerate() {
            let path = format!("spec.from[{index}]");
            match (&sender.reference, &sender.sub) {
                (Some(reference), None) => reference.validate(&format!("{path}.ref"), problems),
                (None, Some(sub)) => drop(problems.check(&format!("{path}.sub"), check_sub(sub))),
                _ => problems.add(path, "needs exactly one of `ref` and `sub`"),
            }
        }
    }
}

fn check_sub(sub: &str) -> Result<(), String> {
    if sub.is_empty() {
        Err("is empty; write \"*\" for any sender with a valid token".into())
    } else if sub.len() > MAX_SUBJECT_BYTES {
        Err(format!("is {} bytes long; the limit is {MAX_SUBJECT_BYTES}", sub.len()))
    } else if sub.trim() != sub || sub.contains(char::is_control) {
        Err(format!("{sub:?} has a control character, or a space at one end"))
    } else if sub.strip_suffix('*').unwrap_or(sub).contains('*') {
        Err(format!("{sub:?} is not valid: `*` may only come last"))
    } else {
        Ok(())
    }
}
