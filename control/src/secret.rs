//! Keeping the values of Secrets out of answers.

use bytes::Bytes;
use serde_json::Value;

use crate::key::Key;

/// kubectl copies the whole object into this annotation.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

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
    if let Some(Value::Object(annotations)) = secret.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    secret.to_string().into()
}
