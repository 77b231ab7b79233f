//! Which objects a policy covers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{Problems, check_entries, field_path};
use crate::{GROUP, ObjectMeta, group_of, names};

/// In each list of a policy, its filters aside.
pub const MAX_POLICY_ENTRIES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PolicyTarget {
    /// One object, by name.
    #[serde(rename = "ref")]
    reference: Option<Named>,
    /// The objects of a kind that have certain labels.
    selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Named {
    api_version: String,
    kind: String,
    name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    api_version: String,
    kind: String,
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl PolicyTarget {
    /// For an object of the policy's namespace. As in Knative, versions and case do not count.
    pub fn covers(&self, kind: &str, object: &ObjectMeta) -> bool {
        let is_kind = |api_version: &str, named: &str| {
            group_of(api_version) == GROUP && named.eq_ignore_ascii_case(kind)
        };
        match (&self.reference, &self.selector) {
            (Some(it), _) => {
                is_kind(&it.api_version, &it.kind) && it.name.eq_ignore_ascii_case(&object.name)
            }
            (None, Some(it)) => is_kind(&it.api_version, &it.kind) && it.selects(&object.labels),
            (None, None) => false,
        }
    }
}

impl Selector {
    fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|it| it.holds(labels.get(&it.key)))
    }

    fn validate(&self, path: &str, problems: &mut Problems) {
        validate_type(&self.api_version, &self.kind, path, problems);
        for (key, value) in &self.match_labels {
            let checked = names::check_key(key).and_then(|()| names::check_label_value(value));
            problems.check(&field_path(&format!("{path}.matchLabels"), key), checked);
        }
        let path = format!("{path}.matchExpressions");
        problems.check(&path, check_length(&self.match_expressions));
        for (index, expression) in self.match_expressions.iter().enumerate() {
            problems.check(&format!("{path}[{index}].key"), names::check_key(&expression.key));
            problems.check(&format!("{path}[{index}].values"), expression.check_values());
        }
    }
}

impl Expression {
    fn holds(&self, label: Option<&String>) -> bool {
        let is_listed = label.is_some_and(|label| self.values.contains(label));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
        }
    }

    fn check_values(&self) -> Result<(), String> {
        let operator = self.operator;
        match (matches!(operator, Operator::In | Operator::NotIn), self.values.is_empty()) {
            (true, true) => Err(format!("needs at least one value for `{operator:?}`")),
            (false, false) => Err(format!("must be empty for `{operator:?}`")),
            _ => check_length(&self.values)
                .and_then(|()| self.values.iter().try_for_each(|it| names::check_label_value(it))),
        }
    }
}

pub(super) fn validate_targets(targets: &[PolicyTarget], problems: &mut Problems) {
    problems.check("spec.to", check_length(targets));
    for (index, target) in targets.iter().enumerate() {
        let path = format!("spec.to[{index}]");
        match (&target.reference, &target.selector) {
            (Some(Named { api_version, kind, name }), None) => {
                validate_type(api_version, kind, &format!("{path}.ref"), problems);
                problems.check(&format!("{path}.ref.name"), names::check_path_segment(name));
            }
            (None, Some(selector)) => selector.validate(&format!("{path}.selector"), problems),
            _ => problems.add(path, "needs exactly one of `ref` and `selector`"),
        }
    }
}

/// A slip here would cover nothing, and leave the intended object to the default mode.
fn validate_type(api_version: &str, kind: &str, path: &str, problems: &mut Problems) {
    let (version_path, kind_path) = (format!("{path}.apiVersion"), format!("{path}.kind"));
    let has_version = problems.check(&version_path, names::check_api_version(api_version));
    problems.check(&kind_path, names::check_path_segment(kind));
    let Some(meant) = crate::nearest(kind, ["Broker", "KafkaSink"]) else { return };
    if !meant.eq_ignore_ascii_case(kind) {
        problems.add(kind_path, format!("{kind:?} is not known; did you mean `{meant}`?"));
    } else if has_version.is_some() && group_of(api_version) != GROUP {
        problems.add(version_path, format!("must start with `{GROUP}/` for a {meant}"));
    }
}

pub(super) fn check_length<T>(list: &[T]) -> Result<(), String> {
    check_entries(list.len(), MAX_POLICY_ENTRIES)
}
