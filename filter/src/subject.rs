//! An event while it is being matched.

use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::Value;

use crate::Candidate;
use crate::cel::Payload;

/// Holds the parsed data, so that all Triggers share one parse and no lane keeps it.
pub struct Subject {
    pub candidate: Arc<Candidate>,
    payload: OnceCell<Payload>,
    outline: OnceCell<Option<Value>>,
}

impl Subject {
    pub fn new(candidate: Arc<Candidate>) -> Self {
        Self { candidate, payload: OnceCell::new(), outline: OnceCell::new() }
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&str> {
        self.candidate.attribute(name)
    }

    pub(crate) fn payload(&self) -> &Payload {
        self.payload.get_or_init(|| Payload::parse(&self.candidate.event))
    }

    /// The names in the JSON object at `path`. The first call reads the data a second time, which
    /// pays only when it saves looking for many fields one by one.
    pub(crate) fn field_names(&self, path: &[String]) -> impl Iterator<Item = &str> {
        let parse = || serde_json::from_slice(self.candidate.event.data()?).ok();
        let root = self.outline.get_or_init(parse).as_ref();
        let value = root.and_then(|root| path.iter().try_fold(root, |value, name| value.get(name)));
        value.and_then(Value::as_object).into_iter().flatten().map(|(name, _)| name.as_str())
    }
}

#[cfg(test)]
impl Subject {
    pub(crate) fn is_parsed(&self) -> bool {
        self.payload.get().is_some() || self.outline.get().is_some()
    }
}
