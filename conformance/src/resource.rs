//! Manifests, as JSON.

use serde_json::{Value, json};

const EVENTING: &str = "eventing.knative.dev/v1";

/// A manifest to apply.
#[derive(Clone, Debug)]
pub struct Resource(pub Value);

impl Resource {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self(json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": { "namespace": namespace, "name": name },
        }))
    }

    pub fn broker(namespace: &str, name: &str) -> Self {
        Self::new(EVENTING, "Broker", namespace, name)
    }

    pub fn trigger(namespace: &str, name: &str, broker: &str, subscriber_url: &str) -> Self {
        Self::new(EVENTING, "Trigger", namespace, name)
            .spec("broker", json!(broker))
            .spec("subscriber", json!({ "uri": subscriber_url }))
    }

    /// Sets a top-level field, such as a ConfigMap's `data`.
    pub fn field(mut self, name: &str, value: Value) -> Self {
        self.0[name] = value;
        self
    }

    pub fn spec(mut self, name: &str, value: Value) -> Self {
        self.0["spec"][name] = value;
        self
    }

    pub fn filter(self, attributes: Value) -> Self {
        self.spec("filter", json!({ "attributes": attributes }))
    }

    pub fn filters(self, filters: Value) -> Self {
        self.spec("filters", filters)
    }

    pub fn delivery(self, delivery: Value) -> Self {
        self.spec("delivery", delivery)
    }

    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// Sets one of Switchyard's own annotations.
    pub fn option(self, name: &str, value: &str) -> Self {
        self.annotate(&format!("switchyard.dev/{name}"), value)
    }

    /// What a `ref` to this resource holds.
    pub fn reference(&self) -> Value {
        json!({ "apiVersion": self.0["apiVersion"], "kind": self.0["kind"], "name": self.name() })
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    pub fn collection_path(&self) -> String {
        let api_version = self.text("/apiVersion");
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let (namespace, kind) = (self.namespace(), self.kind().to_lowercase());
        let plural =
            kind.strip_suffix("policy").map_or(format!("{kind}s"), |it| format!("{it}policies"));
        match namespace {
            "" => format!("/{root}/{api_version}/{plural}"),
            _ => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
        }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection_path(), self.name())
    }

    fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }
}

/// An object's condition of this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
