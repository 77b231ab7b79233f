//! What a Broker's or a KafkaSink's policies let one sender send.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, Weak};

use switchyard_event::Event;
use switchyard_model::Admission;

use crate::steps::Steps;
use crate::tree::Tree;
use crate::{Candidate, FilterInput, compile};

/// By the address of each admission that has filters, for as long as a routing table holds it.
static COMPILED: RwLock<BTreeMap<usize, Arc<Compiled>>> = RwLock::new(BTreeMap::new());

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Forbidden {
    #[error("no EventPolicy or default authorization mode lets {0} send here")]
    Sender(String),
    #[error("event {0:?} passes the filters of no EventPolicy that names its sender")]
    Event(String),
}

/// `None` if every event may pass.
pub struct Permit(Option<Conditions>);

struct Conditions {
    admission: Arc<Admission>,
    compiled: Arc<Compiled>,
    /// The places of the rules that name the sender.
    rules: Vec<usize>,
}

struct Compiled {
    /// Also keeps the address from being used again.
    of: Weak<Admission>,
    /// Each rule's filters, compiled on first use; `None` if they do not compile.
    rules: Vec<OnceLock<Option<Box<[Tree]>>>>,
}

impl Permit {
    pub const UNCONDITIONAL: Self = Self(None);

    pub fn of(admission: &Arc<Admission>, sender: &str) -> Result<Self, Forbidden> {
        let mut rules = Vec::new();
        for (place, rule) in admission.rules.iter().enumerate().filter(|it| it.1.names(sender)) {
            if rule.filters.is_empty() {
                return Ok(Self::UNCONDITIONAL);
            }
            rules.push(place);
        }
        if rules.is_empty() {
            return Err(Forbidden::Sender(sender.into()));
        }
        let compiled = Compiled::of(admission);
        Ok(Self(Some(Conditions { admission: admission.clone(), compiled, rules })))
    }

    /// Every event must pass. A filter can be slow, so `pause` is awaited between two events.
    pub async fn check<'a, Pause: Future>(
        &self,
        events: impl IntoIterator<Item = &'a Event>,
        pause: impl Fn() -> Pause,
    ) -> Result<(), Forbidden> {
        let Some(conditions) = &self.0 else { return Ok(()) };
        for (place, event) in events.into_iter().enumerate() {
            if place > 0 {
                pause().await;
            }
            if !conditions.are_met_by(event) {
                let id = event.attribute("id").unwrap_or_default();
                return Err(Forbidden::Event(id[..id.floor_char_boundary(200)].into()));
            }
        }
        Ok(())
    }
}

impl Conditions {
    /// All rules share one allowance of steps. An error is a refusal.
    fn are_met_by(&self, event: &Event) -> bool {
        let candidate = Candidate { partition: 0, offset: 0, event: event.clone() };
        let (input, steps) = (FilterInput::new(candidate.into()), Steps::default());
        let passes = |tree: &Tree| tree.passes(&input, &steps);
        self.rules.iter().any(|&place| {
            let compile = || compile::compile(&self.admission.rules[place].filters).ok();
            let trees = self.compiled.rules[place].get_or_init(compile);
            trees.as_ref().is_some_and(|trees| trees.iter().all(passes))
        })
    }
}

impl Compiled {
    fn of(admission: &Arc<Admission>) -> Arc<Self> {
        let address = Arc::as_ptr(admission).addr();
        if let Some(known) = COMPILED.read().unwrap_or_else(PoisonError::into_inner).get(&address) {
            return known.clone();
        }
        let mut all = COMPILED.write().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, compiled| compiled.of.strong_count() > 0);
        let rules = admission.rules.iter().map(|_| OnceLock::new()).collect();
        all.entry(address)
            .or_insert(Arc::new(Self { of: Arc::downgrade(admission), rules }))
            .clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use switchyard_event::EventBuilder;

    use super::*;

    #[test]
    fn one_rule_must_both_name_the_sender_and_pass_the_event() {
        let admission = json!({ "rules": [
            { "subjects": ["ann"], "filters": [{ "exact": { "type": "a" } }] },
            { "subjects": ["ann", "bob"], "filters": [{ "cesql": "type = 'b'" }] },
            { "subjects": ["eve"], "filters": [{ "cesql": "((" }] },
            { "subjects": ["root"] },
        ]});
        let admission = Arc::new(serde_json::from_value(admission).unwrap());
        let passed = |sender| {
            let permit = Permit::of(&admission, sender).unwrap();
            ["a", "b", "c"].map(|kind| {
                let event = EventBuilder::default().attribute("type", kind).build();
                permit.0.as_ref().is_none_or(|conditions| conditions.are_met_by(&event))
            })
        };
        assert_eq!(passed("ann"), [true, true, false]);
        assert_eq!(passed("bob"), [false, true, false]);
        assert_eq!(passed("eve"), [false; 3]);
        assert_eq!(passed("root"), [true; 3]);
        assert!(Permit::of(&admission, "joe").is_err());
    }
}
