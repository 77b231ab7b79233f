//! Knative's Broker.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::status_or_empty;
use crate::error::Problems;
use crate::meta::annotation_path;
use crate::settings::{BROKER_CLASS, EXTERNAL_TOPIC, PARTITIONS};
use crate::{Addressable, BrokerSettings, Conditions, DeliverySpec, ObjectMeta, Reference};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Broker {
    pub metadata: ObjectMeta,
    pub spec: BrokerSpec,
    #[serde(deserialize_with = "status_or_empty")]
    pub status: BrokerStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BrokerSpec {
    /// A ConfigMap with the settings of the log. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Reference>,
    /// For the Triggers that have no `delivery` of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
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
    pub(crate) fn validate(&self, problems: &mut Problems) {
        problems.absorb(BrokerSettings::of(self));
        if let Some(config) = &self.spec.config {
            config.validate("spec.config", problems);
        }
        if let Some(delivery) = &self.spec.delivery {
            delivery.validate(problems);
        }
    }

    pub(crate) fn validate_change(&self, previous: &Self, problems: &mut Problems) {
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
