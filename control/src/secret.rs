//! Keeping the values of Secrets out of answers.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::key::Key;

/// kubectl copies the whole object into this annotation.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object's JSON as a client may see it.
pub(crate) fn conceal(key: &Key, json: Bytes) -> Bytes {
    if !key.is("", "secrets") {
        return json;
    }
    let mut secret: Value = serde_json::from_slice(&json).unwrap_or_default();
    if let Some(fields) = secret.as_object_mut() {
        fields.retain(|name, _| {
            matches!(name.as_str(), "apiVersion" | "kind" | "metadata" | "type" | "immutable")
        });
    }
    let annotations = secret.pointer_mut("/metadata/annotations");
    if let Some(applied) = annotations.and_then(|annotations| annotations.get_mut(LAST_APPLIED)) {
        *applied = without_values(applied.as_str().unwrap_or_default()).to_string().into();
    }
    secret.to_string().into()
}

/// kubectl needs the keys that it last applied, to remove those that have left the manifest.
fn without_values(applied: &str) -> Value {
    let applied: Value = serde_json::from_str(applied).unwrap_or_default();
    let keys = |map: &Value| -> Map<_, _> {
        map.as_object().into_iter().flatten().map(|(key, _)| (key.clone(), "".into())).collect()
    };
    let mut shown = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}});
    for field in ["data", "stringData"].into_iter().filter(|field| applied[field].is_object()) {
        shown[field] = keys(&applied[field]).into();
    }
    for field in ["labels", "annotations"] {
        if applied["metadata"][field].is_object() {
            shown["metadata"][field] = keys(&applied["metadata"][field]).into();
        }
    }
    shown
}
