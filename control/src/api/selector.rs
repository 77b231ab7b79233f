//! Label and field selectors, by equality, set and existence.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::ApiError;
use crate::key::Key;
use crate::store::standalone::Entry;

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";
/// `kubectl describe` asks for Events by the fields below this.
const INVOLVED: &str = "involvedObject.";

struct Requirement {
    key: String,
    /// Any of these. `None` asks only that the key be there.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Requirement {
    fn parse(term: &str) -> Result<Self, ApiError> {
        let (key, values, negated) = if let Some((key, set, negated)) = split_set(term) {
            (key, Some(set), negated)
        } else if let Some((key, value)) = term.split_once("!=") {
            (key, Some(value), true)
        } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
            (key, Some(value), false)
        } else {
            (term.strip_prefix('!').unwrap_or(term), None, term.starts_with('!'))
        };
        let key = key.trim();
        let values: Option<Vec<String>> =
            values.map(|values| values.split(',').map(|value| value.trim().into()).collect());
        let plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
        if key.is_empty() || !plain(key) || !values.iter().flatten().all(|value| plain(value)) {
            return Err(ApiError::bad_request(format!(
                "selector {term:?} is not one of KEY=VALUE, KEY!=VALUE, KEY in (A,B), \
                 KEY notin (A,B), KEY and !KEY"
            )));
        }
        Ok(Self { key: key.into(), values, negated })
    }

    fn allows(&self, found: Option<&str>) -> bool {
        let listed = |found| self.values.as_ref().is_none_or(|all| all.iter().any(|v| v == found));
        found.is_some_and(listed) != self.negated
    }
}

/// The key, values and negation of `KEY in (A,B)` or `KEY notin (A,B)`.
fn split_set(term: &str) -> Option<(&str, &str, bool)> {
    let (head, set) = term.strip_suffix(')')?.split_once('(')?;
    let (key, operator) = head.trim_end().rsplit_once(' ')?;
    matches!(operator, "in" | "notin").then_some((key, set, operator == "notin"))
}

/// Splits at the commas that are outside parentheses.
fn terms(text: &str) -> impl Iterator<Item = &str> {
    let mut in_set = false;
    let separates = move |c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    };
    text.split(separates).map(str::trim).filter(|term| !term.is_empty())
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
        let parse = |text| terms(text).map(Requirement::parse).collect::<Result<Vec<_>, _>>();
        let (labels, fields) = (parse(labels)?, parse(fields)?);
        let known = |key: &str| key == NAME || key == NAMESPACE || key.starts_with(INVOLVED);
        if let Some(other) = fields.iter().find(|field| !known(&field.key)) {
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
            values: Some(vec![name.into()]),
            negated: false,
        });
        self
    }

    pub(super) fn matches(&self, key: &Key, entry: &Entry) -> bool {
        let field_allowed = |field: &Requirement| match field.key.strip_prefix(INVOLVED) {
            Some(name) => field.allows(entry.value()["involvedObject"][name].as_str()),
            None => {
                field.allows(Some(if field.key == NAME { key.name() } else { key.namespace() }))
            }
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
