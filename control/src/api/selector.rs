//! Label and field selectors, by equality and existence.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::ApiError;
use crate::key::Key;
use crate::store::Entry;

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

struct Requirement {
    key: String,
    /// `None` asks only that the key be there.
    value: Option<String>,
    negated: bool,
}

impl Requirement {
    fn parse(term: &str) -> Result<Self, ApiError> {
        let (key, value, negated) = if let Some((key, value)) = term.split_once("!=") {
            (key, Some(value), true)
        } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
            (key, Some(value), false)
        } else {
            (term.strip_prefix('!').unwrap_or(term), None, term.starts_with('!'))
        };
        let (key, value) = (key.trim(), value.map(str::trim));
        let plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
        if key.is_empty() || !plain(key) || !value.is_none_or(plain) {
            return Err(ApiError::bad_request(format!(
                "selector {term:?} is not one of KEY=VALUE, KEY!=VALUE, KEY and !KEY"
            )));
        }
        Ok(Self { key: key.into(), value: value.map(Into::into), negated })
    }

    fn allows(&self, found: Option<&str>) -> bool {
        let holds =
            found.is_some_and(|found| self.value.as_ref().is_none_or(|value| value == found));
        holds != self.negated
    }
}

#[derive(Deserialize)]
struct Labelled {
    metadata: Labels,
}

#[derive(Deserialize)]
struct Labels {
    labels: BTreeMap<String, String>,
}

pub(super) struct Selector {
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

impl Selector {
    pub(super) fn parse(labels: &str, fields: &str) -> Result<Self, ApiError> {
        let parse = |text: &str| -> Result<Vec<_>, _> {
            let terms = text.split(',').map(str::trim).filter(|term| !term.is_empty());
            terms.map(Requirement::parse).collect()
        };
        let (labels, fields) = (parse(labels)?, parse(fields)?);
        if let Some(other) = fields.iter().find(|field| field.key != NAME && field.key != NAMESPACE)
        {
            return Err(ApiError::bad_request(format!(
                "cannot select on field {}: only on {NAME} and {NAMESPACE}",
                other.key
            )));
        }
        Ok(Self { labels, fields })
    }

    pub(super) fn named(mut self, name: &str) -> Self {
        self.fields.push(Requirement {
            key: NAME.into(),
            value: Some(name.into()),
            negated: false,
        });
        self
    }

    pub(super) fn matches(&self, key: &Key, entry: &Entry) -> bool {
        let field_allowed = |field: &Requirement| {
            field.allows(Some(if field.key == NAME { key.name() } else { key.namespace() }))
        };
        self.fields.iter().all(field_allowed) && self.matches_labels(entry)
    }

    fn matches_labels(&self, entry: &Entry) -> bool {
        if self.labels.is_empty() {
            return true;
        }
        let labels = entry.parse::<Labelled>().map(|it| it.metadata.labels).unwrap_or_default();
        self.labels.iter().all(|label| label.allows(labels.get(&label.key).map(String::as_str)))
    }
}
