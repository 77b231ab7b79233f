//! Knative's EventPolicy: who may send which events to the Brokers and sinks of a namespace.

mod schema;
mod target;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::schema::POLICY_TARGETS;
use self::target::validate_targets;
pub use self::target::{MAX_POLICY_ENTRIES, PolicyTarget};
use super::{Role, Row, fill};
use crate::error::{Problems, check_bytes};
use crate::meta::Object;
use crate::shape::{Shape, with_spec};
use crate::{
    Conditions, FieldError, Filter, POLICY_API_VERSION, Reference, annotations, from_value,
};

pub(super) static ROW: Row = Row {
    name: "EventPolicy",
    plural: "eventpolicies",
    api_versions: &[POLICY_API_VERSION],
    role: Role::Policy,
    shape: Shape::Closed(&with_spec(schema::SPEC)),
    definition: schema::definition,
    admit,
    columns: &[],
};

pub const MAX_SUBJECT_BYTES: usize = 512;

pub type EventPolicy = Object<EventPolicySpec, EventPolicyStatus>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventPolicySpec {
    /// What the policy covers in its namespace. With no entries, everything.
    pub to: Vec<PolicyTarget>,
    /// Who may send. With no entries, nobody.
    pub from: Vec<PolicySender>,
    /// What they may send. All must pass.
    pub filters: Vec<Filter>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PolicySender {
    /// An object that lists its service accounts in `status.auth`.
    #[serde(rename = "ref")]
    pub reference: Option<Reference>,
    /// The subject of a token. A `*` at the end makes it a prefix.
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

    fn validate(&self, problems: &mut Problems) {
        problems.absorb(annotations::check_none(&self.metadata, "EventPolicy"));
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
    check_bytes(sub, MAX_SUBJECT_BYTES)?;
    if sub.is_empty() {
        Err("is empty; write \"*\" for any sender with a valid token".into())
    } else if sub.trim() != sub || sub.contains(char::is_control) {
        Err(format!("{sub:?} has a control character, or a space at one end"))
    } else if sub.strip_suffix('*').unwrap_or(sub).contains('*') {
        Err(format!("{sub:?} is not valid: `*` may only come last"))
    } else {
        Ok(())
    }
}

fn admit(
    object: &mut Value,
    _previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    let policy: EventPolicy = from_value(object)?;
    policy.validate(problems);
    fill(&mut object["spec"], json!({}));
    let namespace = &policy.metadata.namespace;
    for (index, sender) in policy.spec.from.iter().enumerate() {
        if let Some(reference) = sender.reference.as_ref().filter(|_| !namespace.is_empty()) {
            let namespace = reference.namespace_or(namespace);
            object["spec"]["from"][index]["ref"]["namespace"] = json!(namespace);
        }
    }
    Ok(())
}
