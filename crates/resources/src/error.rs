//! What is wrong with an object, and where.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// How many problems of one object are reported.
const MAX_PROBLEMS: usize = 100;

/// A problem with one field. Paths read `spec.filters[0].exact` or `metadata.labels[a.dev/b]`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}{}{message}", if path.is_empty() { "" } else { ": " })]
pub struct FieldError {
    pub path: String,
    pub message: String,
}

impl FieldError {
    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }
}

/// The path of `key` inside the mapping at `parent`.
pub fn field_path(parent: &str, key: &str) -> String {
    let plain = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    match (plain, parent.is_empty()) {
        (true, true) => key.to_owned(),
        (true, false) => format!("{parent}.{key}"),
        (false, _) => format!("{parent}[{key}]"),
    }
}

/// Collects every problem, so that one run shows them all.
#[derive(Default)]
pub(crate) struct Problems(Vec<FieldError>);

impl Problems {
    pub(crate) fn add(&mut self, path: impl Into<String>, message: impl Into<String>) {
        if self.0.len() < MAX_PROBLEMS {
            self.0.push(FieldError::new(path, message));
        }
    }

    pub(crate) fn check<T>(&mut self, path: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(path, message)).ok()
    }

    pub(crate) fn absorb<T>(&mut self, result: Result<T, Vec<FieldError>>) -> Option<T> {
        result.map_err(|errors| self.0.extend(errors)).ok()
    }

    pub(crate) fn finish<T>(self, value: T) -> Result<T, Vec<FieldError>> {
        if self.0.is_empty() { Ok(value) } else { Err(self.0) }
    }
}

pub(crate) fn check_bytes(text: &str, limit: usize) -> Result<(), String> {
    let bytes = text.len();
    if bytes > limit { Err(format!("is {bytes} bytes long; the limit is {limit}")) } else { Ok(()) }
}

pub(crate) fn check_entries(count: usize, limit: usize) -> Result<(), String> {
    if count > limit { Err(format!("has {count} entries; the limit is {limit}")) } else { Ok(()) }
}

/// Reads an object as its type, naming the field that does not fit.
pub fn from_value<T: DeserializeOwned>(object: &Value) -> Result<T, Vec<FieldError>> {
    serde_path_to_error::deserialize(object)
        .map_err(|error| vec![FieldError::new(error.path().to_string(), error.inner().to_string())])
}

/// The known name that `given` most likely misspells.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let tolerance = given.len().clamp(3, 9) / 3;
    known
        .into_iter()
        .filter(|name| name.len().abs_diff(given.len()) <= tolerance)
        .map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= tolerance)
        .min()
        .map(|(_, name)| name)
}

/// Ends a message about an unknown name with the likely one, or else with all of them.
pub(crate) fn hint(given: &str, known: &[&str]) -> String {
    match nearest(given, known.iter().copied()) {
        Some(name) => format!("; did you mean `{name}`?"),
        None if known.is_empty() => String::new(),
        None => format!("; expected one of: {}", known.join(", ")),
    }
}
