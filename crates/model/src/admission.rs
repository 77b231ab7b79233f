//! Who may send which events to a Broker or a KafkaSink. It is stored in revisions, as JSON: add
//! fields with defaults, and never rename one.

use serde::{Deserialize, Serialize};
use switchyard_resources::Filter;

use crate::shared::{Shareable, Shared};

/// The EventPolicies in force, or else the default mode. With no rules nobody may send.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Admission {
    /// What a sender's token must be made out to.
    pub audience: String,
    pub rules: Vec<Shared<AdmissionRule>>,
    /// A policy covers it while authentication is off, so no sender can be checked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub closed: bool,
    /// The default mode of Knative's `config-features`, if that has turned authentication on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub knative_mode: Option<String>,
}

/// An event is let in if one rule both names its sender and passes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct AdmissionRule {
    /// One that ends in `*` is a prefix.
    pub subjects: Vec<String>,
    /// All must pass.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
}

impl Shareable for AdmissionRule {
    const NAME: &str = "admission rule";
}

impl AdmissionRule {
    pub fn names(&self, subject: &str) -> bool {
        self.subjects.iter().any(|named| match named.strip_suffix('*') {
            Some(prefix) => subject.starts_with(prefix),
            None => subject == named,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_named_exactly_or_by_a_prefix() {
        let rule = AdmissionRule { subjects: vec!["ann".into(), "ci:*".into()], filters: vec![] };
        let named = ["ann", "Ann", "anna", "ci:build", "ci", ""].map(|it| rule.names(it));
        assert_eq!(named, [true, false, false, true, false, false]);
    }
}
