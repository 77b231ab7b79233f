//! The metadata that every object has.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::condition::status_or_empty;
use crate::error::{Problems, field_path};
use crate::names;

/// Keys and values together, as in Kubernetes.
pub const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// Where kubectl keeps a copy of the whole object.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object of one of our kinds. It is only read: its JSON is what is stored and written back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, bound = "Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default")]
pub struct Object<Spec, Status> {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    #[serde(deserialize_with = "status_or_empty")]
    pub status: Status,
}

/// The fields that Switchyard reads. The others stay in the object's JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMeta {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    pub generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
}

impl ObjectMeta {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub(crate) fn validate(
        &self,
        check_name: fn(&str) -> Result<(), String>,
        problems: &mut Problems,
    ) {
        problems.check("metadata.name", check_name(&self.name));
        if !self.namespace.is_empty() {
            problems.check("metadata.namespace", names::check_label(&self.namespace));
        }
        for (key, value) in &self.labels {
            let checked = names::check_key(key).and_then(|()| names::check_label_value(value));
            problems.check(&field_path("metadata.labels", key), checked);
        }
        for key in self.annotations.keys() {
            problems.check(&annotation_path(key), names::check_key(&key.to_lowercase()));
        }
        let size: usize = self.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        if size > MAX_ANNOTATION_BYTES {
            let message = format!("hold {size} bytes; the limit is {MAX_ANNOTATION_BYTES}");
            problems.add("metadata.annotations", message);
        }
    }
}

pub(crate) fn annotation_path(key: &str) -> String {
    field_path("metadata.annotations", key)
}
