//! Knative's Trigger.

mod delivery_status;
mod pacing;
mod schema;
mod settings;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::delivery_status::{DELIVERING, DeliveryState, DeliveryStatus, LastError};
use self::pacing::START;
pub use self::pacing::{DeliveryOrder, MAX_BATCH_SIZE, MAX_IN_FLIGHT, PAUSED, Pacing, StartAt};
pub use self::settings::{TriggerSettings, parse_filters};
use super::{Role, Row, fill};
use crate::cell::{age, text};
use crate::error::{Problems, check_entries, field_path};
use crate::meta::{Object, annotation_path};
use crate::shape::{Shape, with_spec};
use crate::{
    API_VERSION, Broker, Conditions, DeliverySpec, Destination, EffectiveDelivery, FieldError,
    Filter, Reference, from_value, names,
};

pub(super) static ROW: Row = Row {
    name: "Trigger",
    plural: "triggers",
    api_versions: &[API_VERSION],
    role: Role::Subscription,
    shape: Shape::Closed(&with_spec(schema::SPEC)),
    definition: schema::definition,
    admit,
    columns: &[
        ("BROKER", broker_cell),
        ("SUBSCRIBER_URI", |it| text(it, "/status/subscriberUri").into()),
        ("BACKLOG", |it| {
            it.pointer("/status/delivery/backlog").map(Value::to_string).unwrap_or_default()
        }),
        ("OLDEST", |it| age(text(it, "/status/delivery/oldestUnsettledTime"))),
        ("STATE", |it| text(it, "/status/delivery/state").into()),
    ],
};

/// The label that tells a Trigger's Broker.
pub const BROKER_LABEL: &str = "eventing.knative.dev/broker";

/// In `spec.filter.attributes`. No event has room for more.
const MAX_ATTRIBUTES: usize = 256;
const MAX_ATTRIBUTE_BYTES: usize = 64 * 1024;

pub type Trigger = Object<TriggerSpec, TriggerStatus>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TriggerSpec {
    /// The name of a Broker in the Trigger's namespace. Immutable.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub broker: String,
    /// In place of `broker`: a Broker of any namespace, which must allow the Trigger's.
    #[serde(rename = "brokerRef", skip_serializing_if = "Option::is_none")]
    pub broker_ref: Option<Reference>,
    pub filter: TriggerFilter,
    /// All must pass. If there are any, `filter.attributes` is ignored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    /// Where matching events go.
    pub subscriber: Destination,
    /// Replaces the Broker's `delivery` as a whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliverySpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TriggerFilter {
    /// Every attribute must be present and equal. An empty value stands for any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
    /// Only events from this object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerStatus {
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscriber_uri: Option<String>,
    #[serde(rename = "subscriberCACerts", skip_serializing_if = "Option::is_none")]
    pub subscriber_ca_certs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscriber_audience: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_sink_uri: Option<String>,
    #[serde(rename = "deadLetterSinkCACerts", skip_serializing_if = "Option::is_none")]
    pub dead_letter_sink_ca_certs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_sink_audience: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<crate::AuthStatus>,
}

impl TriggerFilter {
    fn validate(&self, problems: &mut Problems) {
        const PATH: &str = "spec.filter.attributes";
        problems.check(PATH, check_entries(self.attributes.len(), MAX_ATTRIBUTES));
        let bytes: usize = self.attributes.iter().map(|(name, text)| name.len() + text.len()).sum();
        if bytes > MAX_ATTRIBUTE_BYTES {
            problems.add(PATH, format!("has {bytes} bytes; the limit is {MAX_ATTRIBUTE_BYTES}"));
        }
        for name in self.attributes.keys() {
            problems.check(&field_path(PATH, name), names::check_attribute(name));
        }
    }
}

impl Trigger {
    /// The namespace and name of its Broker.
    pub fn broker(&self) -> (&str, &str) {
        let own = self.metadata.namespace.as_str();
        match &self.spec.broker_ref {
            Some(reference) => (reference.namespace_or(own), &reference.name),
            None => (own, &self.spec.broker),
        }
    }

    /// Whether its Broker is in another namespace.
    pub fn is_guest(&self) -> bool {
        self.broker().0 != self.metadata.namespace
    }

    fn validate_broker_ref(&self, problems: &mut Problems) {
        let Some(reference) = &self.spec.broker_ref else { return };
        if !self.spec.broker.is_empty() {
            problems.add("spec.brokerRef", "cannot stand beside `spec.broker`; keep one of them");
        }
        for (field, given, only) in [
            ("apiVersion", &reference.api_version, API_VERSION),
            ("kind", &reference.kind, "Broker"),
        ] {
            if !given.is_empty() && given != only {
                problems.add(format!("spec.brokerRef.{field}"), format!("must be `{only}`"));
            }
        }
        problems.check("spec.brokerRef.name", names::check_subdomain(&reference.name));
        if self.is_guest() {
            problems.check("spec.brokerRef.namespace", names::check_label(self.broker().0));
        }
    }

    fn validate(&self, problems: &mut Problems) {
        problems.absorb(TriggerSettings::of(self));
        if self.spec.broker_ref.is_none() {
            problems.check("spec.broker", names::check_subdomain(&self.spec.broker));
        }
        self.spec.filter.validate(problems);
        self.spec.subscriber.validate("spec.subscriber", problems);
        if let Some(delivery) = &self.spec.delivery {
            delivery.validate(problems);
        }
    }

    fn validate_change(&self, previous: &Self, problems: &mut Problems) {
        let before = &previous.spec.broker;
        if self.spec.broker != *before {
            let message = format!("is immutable (now {before:?}); delete the Trigger to change it");
            problems.add("spec.broker", message);
        } else if self.broker() != previous.broker() {
            let (namespace, name) = previous.broker();
            let message =
                format!("is immutable (now {namespace}/{name}); delete the Trigger to change it");
            problems.add("spec.brokerRef", message);
        }
        if Pacing::lenient(&self.metadata).start != Pacing::lenient(&previous.metadata).start {
            let before = previous.metadata.annotation(START).unwrap_or("latest");
            let message = format!("is immutable (now {before:?}); delete the Trigger to change it");
            problems.add(annotation_path(START), message);
        }
    }
}

impl EffectiveDelivery {
    /// A Trigger's own `delivery` replaces its Broker's whole, dead-letter sink included.
    pub fn of(trigger: &Trigger, broker: &Broker) -> Self {
        let chosen = trigger.spec.delivery.as_ref().or(broker.spec.delivery.as_ref());
        Self::of_spec(chosen.cloned().unwrap_or_else(DeliverySpec::broker_default))
    }
}

fn admit(
    object: &mut Value,
    previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    fill(&mut object["spec"]["filter"], json!({}));
    let trigger: Trigger = from_value(object)?;
    let (_, broker) = trigger.broker();
    if !broker.is_empty() && names::check_label_value(broker).is_ok() {
        object["metadata"]["labels"][BROKER_LABEL] = json!(broker);
    }
    trigger.validate(problems);
    if let Some(previous) = previous.and_then(|previous| from_value::<Trigger>(previous).ok()) {
        trigger.validate_change(&previous, problems);
    }
    Ok(())
}

fn broker_cell(trigger: &Value) -> String {
    match (text(trigger, "/spec/brokerRef/namespace"), text(trigger, "/spec/brokerRef/name")) {
        (_, "") => text(trigger, "/spec/broker").to_owned(),
        ("", name) => name.to_owned(),
        (namespace, name) => format!("{namespace}/{name}"),
    }
}
