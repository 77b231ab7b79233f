//! The Triggers of one Broker, matched together.

use std::collections::BTreeMap;

use switchyard_routing::Revision;

use crate::{Candidate, Selection};

/// The caller's number for a Trigger.
pub type Slot = usize;

#[derive(Default)]
pub struct Matcher {
    selections: BTreeMap<Slot, Selection>,
}

impl Matcher {
    /// Adds or replaces a Trigger.
    pub fn insert(&mut self, slot: Slot, selection: Selection) {
        self.selections.insert(slot, selection);
    }

    pub fn remove(&mut self, slot: Slot) {
        self.selections.remove(&slot);
    }

    /// Replaces `matches` with the Triggers that get the event.
    pub fn find(&self, candidate: &Candidate, matches: &mut Vec<Slot>) {
        matches.clear();
        let selected = self.selections.iter().filter(|(_, s)| s.matches(candidate, Revision::MAX));
        matches.extend(selected.map(|(slot, _)| slot));
    }

    /// Whether one Trigger gets the event, by the rules known at revision `as_of`.
    pub fn selects(&self, slot: Slot, candidate: &Candidate, as_of: Revision) -> bool {
        self.selections.get(&slot).is_some_and(|selection| selection.matches(candidate, as_of))
    }
}
