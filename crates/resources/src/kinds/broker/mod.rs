//! Knative's Broker.

mod config;
mod schema;
mod settings;
mod sharing;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::config::BrokerConfig;
pub use self::settings::{
    BROKER_CLASS, BrokerSettings, DEFAULT_BROKER_CLASS, DEFAULT_MAX_HOPS, DEFAULT_RETENTION,
    MAX_HOPS, MIN_RETENTION,
};
use self::settings::{EXTERNAL_TOPIC, PARTITIONS};
pub use self::sharing::{ALLOWED_NAMESPACES, Guests, HOST_NAME, SERVICE_SUFFIX, host_service};
use super::{Role, Row, fill};
use crate::cell::URL;
use crate::error::Problems;
use crate::meta::{Object, annotation_path};
use crate::shape::{Shape, with_spec};
use crate::{
    API_VERSION, Addressable, Conditions, DeliverySpec, FieldError, Reference, from_value,
};

pub(super) static ROW: Row = Row {
    name: "Broker",
    plural: "brokers",
    api_versions: &[API_VERSION],
    role: Role::Addressable,
    shape: Shape::Closed(&with_spec(schema::SPEC)),
    definition: schema::definition,
    admit,
    columns: &[URL],
};

pub type Broker = Object<BrokerSpec, BrokerStatus>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BrokerSpec {
    /// A ConfigMap with the settings of the log. Immutable.
    pub config: Option<Reference>,
    /// For the Triggers that have no `delivery` of their own.
    pub delivery: Option<DeliverySpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BrokerStatus {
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_sink_uri: Option<String>,
    #[serde(rename = "deadLetterSinkCACerts", skip_serializing_if = "Option::is_none")]
    pub dead_letter_sink_ca_certs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_sink_audience: Option<String>,
}

impl Broker {
    fn validate(&self, problems: &mut Problems) {
        problems.absorb(BrokerSettings::of(self));
        if let Some(config) = &self.spec.config {
            config.validate("spec.config", problems);
        }
        if let Some(delivery) = &self.spec.delivery {
            delivery.validate(problems);
        }
    }

    fn validate_change(&self, previous: &Self, problems: &mut Problems) {
        if self.spec.config != previous.spec.config {
            problems.add("spec.config", "is immutable; delete the Broker to change it");
        }
        for key in [BROKER_CLASS, EXTERNAL_TOPIC] {
            let before = previous.metadata.annotation(key);
            if self.metadata.annotation(key) != before {
                let before = before.map_or("unset".to_owned(), |value| format!("{value:?}"));
                let message =
                    format!("is immutable (now {before}); delete the Broker to change it");
                problems.add(annotation_path(key), message);
            }
        }
        let partitions = |broker| BrokerSettings::of(broker).ok()?.partitions;
        if let (Some(before), Some(after)) = (partitions(previous), partitions(self))
            && after < before
        {
            let message = format!("cannot go from {before} to {after}: partitions only grow");
            problems.add(annotation_path(PARTITIONS), message);
        }
    }
}

fn admit(
    object: &mut Value,
    previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    let previous = previous.and_then(|previous| from_value::<Broker>(previous).ok());
    let class = previous.as_ref().and_then(|broker| broker.metadata.annotation(BROKER_CLASS));
    let class = class.unwrap_or(DEFAULT_BROKER_CLASS);
    fill(&mut object["metadata"]["annotations"][BROKER_CLASS], json!(class));
    fill(&mut object["spec"]["delivery"], json!(DeliverySpec::broker_default()));

    let broker: Broker = from_value(object)?;
    broker.validate(problems);
    if let Some(previous) = &previous {
        broker.validate_change(previous, problems);
    }
    Ok(())
}
