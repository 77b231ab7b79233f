//! Switchyard's own CustomResourceDefinitions, made from the types. `config/crds` holds them as
//! files. Another kind needs a module that fills in a [`Definition`], and a line in
//! [`definitions`].

mod broker;
mod common;
mod event_policy;
mod kafka_sink;
mod kafka_source;
mod schema;
mod trigger;

use serde_json::{Value, json};

use crate::{group_of, plural_of};
use schema::Schema;

/// Every definition, as the API server takes it.
pub fn definitions() -> Vec<Value> {
    let all = [
        broker::definition,
        trigger::definition,
        kafka_sink::definition,
        kafka_source::definition,
        event_policy::definition,
    ];
    all.into_iter().map(|definition| definition().into_json()).collect()
}

struct Definition {
    /// The first is stored.
    api_versions: &'static [&'static str],
    kind: &'static str,
    description: &'static str,
    /// Knative's duck types that the kind implements.
    ducks: &'static [&'static str],
    spec: Schema,
    status: Schema,
    scale: Option<Value>,
    columns: Vec<Value>,
}

impl Definition {
    fn into_json(self) -> Value {
        let (group, plural) = (group_of(self.api_versions[0]), plural_of(self.kind));
        let mut labels = json!({"app.kubernetes.io/name": "switchyard"});
        for duck in self.ducks {
            labels[format!("duck.knative.dev/{duck}")] = json!("true");
        }
        let mut schema = json!({
            "type": "object",
            "description": self.description,
            "properties": {"spec": self.spec.0, "status": self.status.0},
        });
        if schema["properties"]["spec"].get("default").is_none() {
            schema["required"] = json!(["spec"]);
        }
        let mut subresources = json!({"status": {}});
        if let Some(scale) = self.scale {
            subresources["scale"] = scale;
        }
        let mut categories = vec!["all", "knative", "eventing"];
        categories.extend(self.ducks.contains(&"source").then_some("sources"));
        let version = |api_version: &&str| {
            json!({
                "name": api_version.rsplit('/').next(),
                "served": true,
                "storage": *api_version == self.api_versions[0],
                "subresources": subresources,
                "additionalPrinterColumns": self.columns,
                "schema": {"openAPIV3Schema": schema},
            })
        };
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}"), "labels": labels},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {
                    "kind": self.kind,
                    "plural": plural,
                    "singular": self.kind.to_lowercase(),
                    "categories": categories,
                },
                "versions": self.api_versions.iter().map(version).collect::<Vec<_>>(),
            },
        })
    }
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

/// A column that only `-o wide` shows.
fn wide(mut column: Value) -> Value {
    column["priority"] = json!(1);
    column
}

fn condition_column(name: &str, condition: &str, field: &str) -> Value {
    column(name, "string", &format!(".status.conditions[?(@.type==\"{condition}\")].{field}"))
}

/// The columns of a kind, around the three that Knative shows for every kind.
fn columns(first: &[Value], last: &[Value]) -> Vec<Value> {
    let usual = [
        column("Age", "date", ".metadata.creationTimestamp"),
        condition_column("Ready", crate::READY, "status"),
        condition_column("Reason", crate::READY, "reason"),
    ];
    [first, &usual, last].concat()
}
