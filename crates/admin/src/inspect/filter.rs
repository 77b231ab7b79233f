//! A caller's filters, which behave as a Trigger's would.

use std::sync::Arc;

use switchyard_control::ApiError;
use switchyard_filter::{Candidate, CompiledTrigger, FilterInput};
use switchyard_model::{Rule, RuleVersion, TriggerRoute};
use switchyard_resources::{MAX_ANNOTATION_BYTES, parse_filters};

use super::reading::Stored;
use crate::request::{at_most, bad_request};

pub(super) struct Filter(CompiledTrigger);

impl Filter {
    /// Takes a JSON or YAML list, one JSON filter, or nothing. Call it off the async threads.
    pub(super) fn compile(text: &str) -> Result<Self, ApiError> {
        at_most("the size of filters", text.len(), MAX_ANNOTATION_BYTES)?;
        let filters = match text.trim() {
            "" | "null" => Ok(Vec::new()),
            one if one.starts_with('{') => parse_filters(&format!("[{one}]"), "filters"),
            _ => parse_filters(text, "filters"),
        };
        let filters = filters.map_err(|errors| {
            bad_request(errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
        })?;
        switchyard_filter::check_all(&filters).map_err(|(at, error)| {
            let dot = if error.path.is_empty() { "" } else { "." };
            bad_request(format!("filters[{at}]{dot}{}: {}", error.path, error.message))
        })?;
        let version =
            RuleVersion { rule: Rule { filters, ..Rule::default() }, ..Default::default() };
        let route = TriggerRoute { rules: vec![version], ..TriggerRoute::default() };
        Ok(Self(CompiledTrigger::compile(&Arc::new(route))))
    }

    pub(super) fn passes(&self, stored: &Stored) -> bool {
        self.0.passes(&subject(stored))
    }

    /// The clause that stops the event, if one does.
    pub(super) fn obstacle(&self, stored: &Stored) -> Option<String> {
        self.0.mismatch(&subject(stored))
    }
}

pub(super) fn subject(stored: &Stored) -> FilterInput {
    FilterInput::new(Arc::new(Candidate::new(&stored.event, stored.partition, stored.offset)))
}
