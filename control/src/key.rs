//! The identity of a resource. API versions are not part of it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use switchyard_model::Uid;
use switchyard_resources::{Kind, Reference, group_of, is_namespaced, plural_of};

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

    pub(crate) fn of_kind(kind: Kind, namespace: &str, name: &str) -> Self {
        Self::new(kind.group(), kind.plural(), namespace, name)
    }

    pub(crate) fn broker(namespace: &str, name: &str) -> Self {
        Self::of_kind(Kind::Broker, namespace, name)
    }

    pub(crate) fn trigger(namespace: &str, name: &str) -> Self {
        Self::of_kind(Kind::Trigger, namespace, name)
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

    /// `None` unless it is of a kind that we reconcile.
    pub(crate) fn kind(&self) -> Option<Kind> {
        Kind::of_plural(self.group(), self.plural())
    }

    pub(crate) fn is(&self, kind: Kind) -> bool {
        self.plural() == kind.plural() && self.group() == kind.group()
    }

    /// Whether it is of this resource of the core API.
    pub(crate) fn is_core(&self, plural: &str) -> bool {
        self.group().is_empty() && self.plural() == plural
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.is_core("secrets")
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

/// An object of which only the UID is parsed.
#[derive(Deserialize)]
pub(crate) struct Identified {
    pub(crate) metadata: UidOnly,
}

#[derive(Deserialize)]
pub(crate) struct UidOnly {
    pub(crate) uid: Uid,
}
