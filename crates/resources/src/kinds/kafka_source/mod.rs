//! Knative's KafkaSource: topics whose records go to a destination.

mod net;
mod schema;
mod settings;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::net::{Net, Sasl, SecretKeyRef, SecretValue, Tls};
pub use self::settings::{EXTRACT, KafkaSourceSettings, KeyType};
use super::{Role, Row};
use crate::cell::joined;
use crate::error::Problems;
use crate::meta::Object;
use crate::servers::{self, names_in};
use crate::shape::{Shape, with_spec};
use crate::{
    CeAttributes, CeOverrides, Conditions, DeliverySpec, Destination, EffectiveDelivery,
    FieldError, ObjectMeta, SOURCE_API_VERSION, SOURCE_BETA_API_VERSION, from_value, names,
};

pub(super) static ROW: Row = Row {
    name: "KafkaSource",
    plural: "kafkasources",
    api_versions: &[SOURCE_API_VERSION, SOURCE_BETA_API_VERSION],
    role: Role::Source,
    shape: Shape::Closed(&with_spec(schema::SPEC)),
    definition: schema::definition,
    admit,
    columns: &[
        ("TOPICS", |it| joined(&it["spec"]["topics"])),
        ("BOOTSTRAPSERVERS", |it| joined(&it["spec"]["bootstrapServers"])),
    ],
};

pub const MAX_SOURCE_TOPICS: usize = 256;
pub const MAX_CONSUMERS: u32 = 1024;
const MAX_GROUP_BYTES: usize = 255;

pub type KafkaSource = Object<KafkaSourceSpec, KafkaSourceStatus>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KafkaSourceSpec {
    /// The topics to read, which must exist.
    pub topics: Vec<String>,
    /// The cluster's addresses, as HOST:PORT.
    pub bootstrap_servers: Vec<String>,
    /// Where the events go.
    pub sink: Destination,
    /// Holds the offsets. The default is `knative-kafka-source-` and the source's UID. Immutable.
    pub consumer_group: String,
    /// 0 pauses the source.
    pub consumers: Option<u32>,
    /// Where a partition starts that has no offset in the group.
    pub initial_offset: InitialOffset,
    /// Whether the records of a partition are delivered in order.
    pub ordering: SourceOrdering,
    pub ce_overrides: CeOverrides,
    /// Retries, and where an event goes once they are used up.
    pub delivery: Option<DeliverySpec>,
    /// Without it the connection is in plain text, with no credentials.
    pub net: Net,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InitialOffset {
    #[default]
    Latest,
    Earliest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceOrdering {
    #[default]
    Ordered,
    Unordered,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KafkaSourceStatus {
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink_uri: Option<String>,
    #[serde(rename = "sinkCACerts", skip_serializing_if = "Option::is_none")]
    pub sink_ca_certs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink_audience: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_sink_uri: Option<String>,
    /// The type and source that plain records of each topic get.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ce_attributes: Vec<CeAttributes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// For the scale subresource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<crate::AuthStatus>,
}

impl KafkaSource {
    /// In lower case, sorted and without repeats.
    pub fn bootstrap(&self) -> Vec<String> {
        servers::normalized(&self.spec.bootstrap_servers)
    }

    /// Sorted and without repeats.
    pub fn topics(&self) -> Vec<String> {
        names_in(&self.spec.topics)
    }

    pub fn group(&self) -> String {
        match self.spec.consumer_group.as_str() {
            "" => format!("knative-kafka-source-{}", self.metadata.uid),
            given => given.to_owned(),
        }
    }

    pub fn consumers(&self) -> u32 {
        self.spec.consumers.unwrap_or(1)
    }

    /// Each field that `spec.delivery` leaves out has its default.
    pub fn delivery(&self) -> EffectiveDelivery {
        EffectiveDelivery::of_source(self.spec.delivery.clone().unwrap_or_default())
    }

    /// For `status.ceAttributes`.
    pub fn ce_attributes(&self) -> Vec<CeAttributes> {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        let of_topic = |topic| CeAttributes {
            kind: "dev.knative.kafka.event".to_owned(),
            source: format!("/apis/v1/namespaces/{namespace}/kafkasources/{name}#{topic}"),
        };
        self.topics().into_iter().map(of_topic).collect()
    }

    fn validate_spec(&self, problems: &mut Problems) {
        let (spec, topics) = (&self.spec, self.topics());
        if !(1..=MAX_SOURCE_TOPICS).contains(&topics.len()) {
            problems.add("spec.topics", format!("needs from 1 to {MAX_SOURCE_TOPICS} topics"));
        }
        for topic in &topics {
            problems.check("spec.topics", names::check_topic(topic));
        }
        servers::validate(&spec.bootstrap_servers, problems);
        spec.sink.validate("spec.sink", problems);
        let group = &spec.consumer_group;
        if group.len() > MAX_GROUP_BYTES
            || group.contains(char::is_control)
            || group.trim() != group
        {
            let message = format!(
                "must have at most {MAX_GROUP_BYTES} bytes, no control character and no space at \
                 an end"
            );
            problems.add("spec.consumerGroup", message);
        }
        if self.consumers() > MAX_CONSUMERS {
            problems.add("spec.consumers", format!("must be from 0 to {MAX_CONSUMERS}"));
        }
        if let Some(delivery) = &spec.delivery {
            delivery.validate(problems);
        }
        spec.net.validate(problems);
    }

    fn validate_change(&self, previous: &Self, problems: &mut Problems) {
        let before = previous.group();
        if !self.spec.consumer_group.is_empty() && self.spec.consumer_group != before {
            let message =
                format!("is immutable (now {before:?}); delete the KafkaSource to change it");
            problems.add("spec.consumerGroup", message);
        }
    }
}

fn admit(
    object: &mut Value,
    previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    let source: KafkaSource = from_value(object)?;
    let previous = previous.and_then(|previous| from_value::<KafkaSource>(previous).ok());
    problems.absorb(KafkaSourceSettings::of(&source));
    let spec = &mut object["spec"];
    spec["consumers"] = json!(source.consumers());
    spec["initialOffset"] = json!(source.spec.initial_offset);
    spec["ordering"] = json!(source.spec.ordering);
    if let Some(previous) = &previous {
        source.validate_change(previous, problems);
        spec["consumerGroup"] = json!(previous.group());
    } else if !source.metadata.uid.is_empty() {
        spec["consumerGroup"] = json!(source.group());
    }
    Ok(())
}
