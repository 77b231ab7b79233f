//! The identity of a resource. API versions are not part of it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use switchyard_resources::{GROUP, Reference, SOURCES_GROUP, group_of, is_namespaced, plural_of};

/// `group/plural/namespace/name`, so that keys sort into lists.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key(Arc<str>);

impl Key {
    pub(crate) fn new(group: &str, plural: &str, namespace: &str, name: &str) -> Self {
        Self(format!("{group}/{plural}/{namespace}/{name}").into())
    }

    pub(crate) fn parse(text: &str) -> Self {
        Self(text.into())
    }

    pub(crate) fn broker(namespace: &str, name: &str) -> Self {
        Self::new(GROUP, "brokers", namespace, name)
    }

    pub(crate) fn trigger(namespace: &str, name: &str) -> Self {
        Self::new(GROUP, "triggers", namespace, name)
    }

    pub(crate) fn kafka_sink(namespace: &str, name: &str) -> Self {
        Self::new(GROUP, "kafkasinks", namespace, name)
    }

    pub(crate) fn kafka_source(namespace: &str, name: &str) -> Self {
        Self::new(SOURCES_GROUP, "kafkasources", namespace, name)
    }

    /// The Broker that a Trigger names, however malformed the rest of it is.
    pub(crate) fn broker_of(trigger: &Value) -> Self {
        let first = |pointers: [&str; 2]| {
            pointers.map(|it| text(trigger, it)).into_iter().find(|it| !it.is_empty())
        };
        let namespace = first(["/spec/brokerRef/namespace", "/metadata/namespace"]);
        let name = first(["/spec/brokerRef/name", "/spec/broker"]);
        Self::broker(namespace.unwrap_or("default"), name.unwrap_or_default())
    }

    /// What a reference names. `owner` is the namespace of the object that holds it.
    pub(crate) fn referred(reference: &Reference, owner: &str) -> Self {
        let Reference { api_version, kind, name, .. } = reference;
        Self::new(group_of(api_version), &plural_of(kind), reference.namespace_or(owner), name)
    }

    /// Where an object belongs, going by what it says of itself.
    pub(crate) fn of(object: &Value) -> Self {
        let (api_version, kind) = (text(object, "/apiVersion"), text(object, "/kind"));
        let namespace = match text(object, "/metadata/namespace") {
            _ if !is_namespaced(api_version, kind) => "",
            "" => "default",
            namespace => namespace,
        };
        Self::new(
            group_of(api_version),
            &plural_of(kind),
            namespace,
            text(object, "/metadata/name"),
        )
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn group(&self) -> &str {
        self.part(0)
    }

    pub(crate) fn plural(&self) -> &str {
        self.part(1)
    }

    pub(crate) fn namespace(&self) -> &str {
        self.part(2)
    }

    pub(crate) fn name(&self) -> &str {
        self.part(3)
    }

    pub(crate) fn is_broker(&self) -> bool {
        self.is(GROUP, "brokers")
    }

    pub(crate) fn is_trigger(&self) -> bool {
        self.is(GROUP, "triggers")
    }

    pub(crate) fn is_kafka_sink(&self) -> bool {
        self.is(GROUP, "kafkasinks")
    }

    pub(crate) fn is_kafka_source(&self) -> bool {
        self.is(SOURCES_GROUP, "kafkasources")
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.is("", "secrets")
    }

    pub(crate) fn is_event_policy(&self) -> bool {
        self.is(GROUP, "eventpolicies")
    }

    /// Whether it is of a kind whose status the reconcilers write.
    pub(crate) fn is_reconciled(&self) -> bool {
        self.is_broker()
            || self.is_trigger()
            || self.is_kafka_sink()
            || self.is_kafka_source()
            || self.is_event_policy()
    }

    pub(crate) fn is(&self, group: &str, plural: &str) -> bool {
        self.group() == group && self.plural() == plural
    }

    fn part(&self, index: usize) -> &str {
        self.0.splitn(4, '/').nth(index).unwrap_or_default()
    }
}

/// As Kubernetes names an object in messages: `triggers.eventing.knative.dev "a"`.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group().is_empty() { "" } else { "." };
        write!(f, "{}{dot}{} {:?}", self.plural(), self.group(), self.name())
    }
}

/// What the keys of one resource start with, in one namespace or in all.
pub(crate) fn prefix(group: &str, plural: &str, namespace: Option<&str>) -> String {
    match namespace {
        Some(namespace) => format!("{group}/{plural}/{namespace}/"),
        None => format!("{group}/{plural}/"),
    }
}

/// The string at a JSON pointer, or an empty one.
pub(crate) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}
