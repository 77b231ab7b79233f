//! Tests of the matcher as a whole.

mod dialects;
mod knative;
mod limits;
mod naive;
mod patterns;
mod precedence;
mod property;
mod random;
mod scale;

use std::sync::Arc;

use serde_json::Value;
use switchyard_event::EventBuilder;
use switchyard_model::{RuleVersion, TriggerRoute};

use crate::{Candidate, CompiledTrigger, FilterInput, MatchResult, Matcher};

fn event_at(attributes: &[(&str, &str)], data: &str, partition: u32, offset: u64) -> FilterInput {
    let mut event = EventBuilder::default();
    for (name, value) in attributes {
        event.attribute(name, value);
    }
    let event = event.data(Some(data.to_owned().into())).build();
    FilterInput::new(Arc::new(Candidate::new(&event, partition, offset)))
}

fn event(attributes: &[(&str, &str)], data: &str) -> FilterInput {
    event_at(attributes, data, 2, 7)
}

fn trigger(name: &str, rule: Value) -> Arc<TriggerRoute> {
    let version = RuleVersion { rule: serde_json::from_value(rule).unwrap(), ..Default::default() };
    let (namespace, name) = ("shop".into(), name.into());
    Arc::new(TriggerRoute { namespace, name, rules: vec![version], ..Default::default() })
}

/// Each Trigger's slot is its place in the list.
fn matcher(triggers: &[Arc<TriggerRoute>]) -> Matcher {
    let mut matcher = Matcher::default();
    for (slot, trigger) in triggers.iter().enumerate() {
        matcher.insert(slot, CompiledTrigger::compile(trigger));
    }
    matcher
}

fn find(matcher: &Matcher, input: &FilterInput) -> MatchResult {
    let mut found = MatchResult::default();
    matcher.find(input, &mut found);
    found.slots.sort_unstable();
    found
}
