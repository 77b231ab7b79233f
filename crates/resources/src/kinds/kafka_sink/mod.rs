//! Knative's KafkaSink: an address whose events go to a topic.

mod schema;
mod template;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::template::TopicTemplate;
use super::{Role, Row};
use crate::annotations::Annotations;
use crate::cell::{URL, text};
use crate::error::Problems;
use crate::meta::Object;
use crate::shape::{Shape, with_spec};
use crate::{
    Addressable, Conditions, FieldError, MAX_PARTITIONS, SINK_API_VERSION, from_value, names,
    servers,
};

pub(super) static ROW: Row = Row {
    name: "KafkaSink",
    plural: "kafkasinks",
    api_versions: &[SINK_API_VERSION],
    role: Role::Addressable,
    shape: Shape::Closed(&with_spec(schema::SPEC)),
    definition: schema::definition,
    admit,
    columns: &[URL, ("TOPIC", |it| text(it, "/spec/topic").into())],
};

pub const TOPIC_TEMPLATE: &str = "switchyard.dev/topic-template";
/// The status annotation that tells who made the topic.
pub const TOPIC_OWNER: &str = "eventing.knative.dev/topic.owner";

/// Kafka counts replicas in 16 signed bits.
const MAX_REPLICAS: u32 = i16::MAX as u32;

pub type KafkaSink = Object<KafkaSinkSpec, KafkaSinkStatus>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KafkaSinkSpec {
    /// Gets every event that a topic template sends nowhere else. Immutable.
    pub topic: String,
    /// The cluster's addresses, as HOST:PORT.
    pub bootstrap_servers: Vec<String>,
    /// With `replicationFactor`: the topic is made, and deleted with the sink. Immutable.
    pub num_partitions: Option<u32>,
    /// With `numPartitions`: the topic is made, and deleted with the sink. Immutable.
    pub replication_factor: Option<u32>,
    /// Attributes as headers (`binary`), or the whole event as JSON (`structured`).
    pub content_mode: ContentMode,
    /// Without it the connection is in plain text, with no credentials.
    pub auth: Option<SinkAuth>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ContentMode {
    #[default]
    Binary,
    Structured,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SinkAuth {
    secret: Option<SinkSecret>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
struct SinkSecret {
    #[serde(rename = "ref")]
    reference: Option<SecretName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
struct SecretName {
    /// A Secret in the sink's namespace.
    name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KafkaSinkStatus {
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Where to send events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Addressable>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Addressable>,
    /// The EventPolicies in force.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<crate::AppliedPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KafkaSinkSettings {
    pub template: Option<TopicTemplate>,
}

impl KafkaSinkSettings {
    /// Checks the spec too.
    pub fn of(sink: &KafkaSink) -> Result<Self, Vec<FieldError>> {
        let mut annotations = Annotations::of(&sink.metadata);
        sink.validate_spec(&mut annotations.problems);
        let template = annotations.read(TOPIC_TEMPLATE, TopicTemplate::parse);
        annotations.finish("KafkaSink", Self { template })
    }
}

impl KafkaSink {
    /// In lower case, sorted and without repeats.
    pub fn bootstrap(&self) -> Vec<String> {
        servers::normalized(&self.spec.bootstrap_servers)
    }

    /// The name of its Secret, which is in its own namespace.
    pub fn secret(&self) -> Option<&str> {
        Some(&self.spec.auth.as_ref()?.secret.as_ref()?.reference.as_ref()?.name)
    }

    /// The partitions and replicas to make the topic with. `None` if it must exist.
    pub fn topic_to_make(&self) -> Option<(u32, u16)> {
        Some((self.spec.num_partitions?, self.spec.replication_factor?.try_into().ok()?))
    }

    fn validate_spec(&self, problems: &mut Problems) {
        problems.check("spec.topic", names::check_topic(&self.spec.topic));
        servers::validate(&self.spec.bootstrap_servers, problems);
        for (path, count, limit) in [
            ("spec.numPartitions", self.spec.num_partitions, MAX_PARTITIONS),
            ("spec.replicationFactor", self.spec.replication_factor, MAX_REPLICAS),
        ] {
            if count.is_some_and(|count| !(1..=limit).contains(&count)) {
                problems.add(path, format!("must be from 1 to {limit}"));
            }
        }
        if let Some(name) = self.secret() {
            problems.check("spec.auth.secret.ref.name", names::check_subdomain(name));
        }
    }

    fn validate_change(&self, previous: &Self, problems: &mut Problems) {
        let (now, before) = (&self.spec, &previous.spec);
        for (path, changed) in [
            ("spec.topic", now.topic != before.topic),
            ("spec.numPartitions", now.num_partitions != before.num_partitions),
            ("spec.replicationFactor", now.replication_factor != before.replication_factor),
        ] {
            if changed {
                problems.add(path, "is immutable; delete the KafkaSink to change it");
            }
        }
    }
}

fn admit(
    object: &mut Value,
    previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    let sink: KafkaSink = from_value(object)?;
    object["spec"]["contentMode"] = json!(sink.spec.content_mode);
    problems.absorb(KafkaSinkSettings::of(&sink));
    if let Some(previous) = previous.and_then(|previous| from_value(previous).ok()) {
        sink.validate_change(&previous, problems);
    }
    Ok(())
}
