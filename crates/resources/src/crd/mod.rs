//! The parts of a CustomResourceDefinition. Each kind makes its own from its types, and
//! `config/crds` holds them as files.

mod common;
mod schema;

use serde_json::{Value, json};

use crate::{group_of, plural_of};
pub(crate) use schema::Schema;

pub(crate) struct Definition {
    pub(crate) description: &'static str,
    /// Knative's duck types that the kind implements.
    pub(crate) ducks: &'static [&'static str],
    pub(crate) spec: Schema,
    pub(crate) status: Schema,
    pub(crate) scale: Option<Value>,
    pub(crate) columns: Vec<Value>,
}

impl Definition {
    /// The last of `api_versions` is stored.
    pub(crate) fn into_json(self, kind: &str, api_versions: &[&str]) -> Value {
        let (group, plural) = (group_of(api_versions[0]), plural_of(kind));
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
                "storage": api_versions.last() == Some(api_version),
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
                    "kind": kind,
                    "plural": plural,
                    "singular": kind.to_lowercase(),
                    "categories": categories,
                },
                "versions": api_versions.iter().rev().map(version).collect::<Vec<_>>(),
            },
        })
    }
}

pub(crate) fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

/// A column that only `-o wide` shows.
pub(crate) fn wide(mut column: Value) -> Value {
    column["priority"] = json!(1);
    column
}

pub(crate) fn condition_column(name: &str, condition: &str, field: &str) -> Value {
    column(name, "string", &format!(".status.conditions[?(@.type==\"{condition}\")].{field}"))
}

/// The columns of a kind, around the three that Knative shows for every kind.
pub(crate) fn columns(first: &[Value], last: &[Value]) -> Vec<Value> {
    let usual = [
        column("Age", "date", ".metadata.creationTimestamp"),
        condition_column("Ready", crate::READY, "status"),
        condition_column("Reason", crate::READY, "reason"),
    ];
    [first, &usual, last].concat()
}
