//! The fields that all of Knative's sources have.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Problems, check_entries, field_path};

/// The most attributes that a source sets on each event.
pub(crate) const MAX_ATTRIBUTES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CeOverrides {
    /// Set on every event.
    pub extensions: BTreeMap<String, String>,
}

impl CeOverrides {
    /// The extensions, with their names in lower case.
    pub(crate) fn read(&self, problems: &mut Problems) -> BTreeMap<String, String> {
        const PATH: &str = "spec.ceOverrides.extensions";
        const NOT_EXTENSIONS: [&str; 9] = [
            "data",
            "datacontenttype",
            "dataschema",
            "id",
            "source",
            "specversion",
            "subject",
            "time",
            "type",
        ];
        problems.check(PATH, check_entries(self.extensions.len(), MAX_ATTRIBUTES));
        let mut overrides = BTreeMap::new();
        for (name, value) in &self.extensions {
            let (path, name) = (field_path(PATH, name), name.to_ascii_lowercase());
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric()) {
                problems.add(path, "is not an attribute name: use letters and digits");
            } else if NOT_EXTENSIONS.contains(&name.as_str()) {
                problems.add(path, "is not an extension, so it cannot be overridden");
            } else if value.contains(char::is_control) {
                problems.add(path, "has a control character");
            } else if overrides.insert(name, value.clone()).is_some() {
                problems.add(path, "is given twice, in different case");
            }
        }
        overrides
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CeAttributes {
    #[serde(rename = "type")]
    pub kind: String,
    pub source: String,
}
