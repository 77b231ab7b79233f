//! An event while it is being matched.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::Candidate;
use crate::payload::Payload;

/// Holds the parsed data, so that all Triggers share one parse and no lane keeps it.
pub struct FilterInput {
    pub candidate: Arc<Candidate>,
    payload: OnceCell<Payload>,
}

impl FilterInput {
    pub fn new(candidate: Arc<Candidate>) -> Self {
        Self { candidate, payload: OnceCell::new() }
    }

    pub(crate) fn with_payload(candidate: Arc<Candidate>, payload: Payload) -> Self {
        Self { candidate, payload: payload.into() }
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&str> {
        self.candidate.attribute(name)
    }

    pub(crate) fn payload(&self) -> &Payload {
        self.payload.get_or_init(|| Payload::parse(&self.candidate.event))
    }
}
