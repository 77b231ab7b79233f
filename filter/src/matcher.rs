//! The Triggers of one Broker, matched together.

use std::collections::HashMap;

use switchyard_model::{ADDRESSEE_NOTE, Revision, TriggerRoute};

use crate::index::Index;
use crate::precedence::{Contenders, Entry, Precedence, Slot};
use crate::{CompiledTrigger, FilterInput, RuntimeError};

#[derive(Default)]
pub struct Matcher {
    triggers: HashMap<Slot, CompiledTrigger>,
    /// By address. A deleted Trigger has none, as a namesake may have taken it.
    slots: HashMap<String, Slot>,
    contenders: Contenders,
    index: Index,
}

/// The result of matching one event. Reuse it, and the lookup allocates only to parse data.
#[derive(Debug, Default)]
pub struct MatchResult {
    /// The Triggers that get the event, after routes and fallbacks.
    pub slots: Vec<Slot>,
    /// Those whose filter was evaluated, failed, and so did not match. A Trigger that the index
    /// rules out is not evaluated.
    pub errors: Vec<(Slot, RuntimeError)>,
    candidates: Vec<Entry>,
}

impl Matcher {
    /// Adds or replaces a Trigger.
    pub fn insert(&mut self, slot: Slot, trigger: CompiledTrigger) {
        self.remove(slot);
        for version in trigger.live_versions() {
            let entry = self.contenders.insert(slot, version.number, &version.rule.claim);
            self.index.insert(version.prefilter(), entry);
        }
        if !trigger.route.deleted {
            self.slots.insert(address_of(&trigger.route), slot);
        }
        self.triggers.insert(slot, trigger);
    }

    pub fn remove(&mut self, slot: Slot) {
        let Some(trigger) = self.triggers.remove(&slot) else { return };
        let address = address_of(&trigger.route);
        if self.slots.get(&address) == Some(&slot) {
            self.slots.remove(&address);
        }
        for version in trigger.live_versions() {
            let entry = self.contenders.remove(slot, version.number, &version.rule.claim);
            self.index.remove(version.prefilter(), entry);
        }
    }

    /// Replaces what `found` holds. A deleted Trigger claims events, but is never listed.
    pub fn find(&self, input: &FilterInput, found: &mut MatchResult) {
        found.slots.clear();
        found.errors.clear();
        if let Some(address) = addressee(input) {
            found.candidates.clear();
            let slot = self.slots.get(address).copied();
            return found.slots.extend(slot.filter(|&it| self.selects(it, input, Revision::MAX)));
        }
        self.index.candidates(input, &mut found.candidates);
        // In this order, whatever beats a candidate is the last match before it.
        let mut last_match = None::<Precedence<_>>;
        for entry in &found.candidates {
            if last_match.is_some_and(|winner| winner.beats(&entry.precedence)) {
                continue;
            }
            let Some(trigger) = self.triggers.get(&entry.slot) else { continue };
            let listed = !trigger.route.deleted;
            match matches(trigger, entry, input, Revision::MAX) {
                Ok(true) => {
                    last_match = Some(entry.precedence);
                    found.slots.extend(listed.then_some(entry.slot));
                }
                Err(error) if listed => found.errors.push((entry.slot, error)),
                _ => {}
            }
        }
    }

    /// Whether one Trigger gets the event, by the rules known at revision `as_of`.
    pub fn selects(&self, slot: Slot, input: &FilterInput, as_of: Revision) -> bool {
        let trigger = self.triggers.get(&slot).filter(|trigger| !trigger.route.deleted);
        let Some(own) = trigger.and_then(|s| s.in_force(input, as_of)) else { return false };
        if let Some(address) = addressee(input) {
            return self.slots.get(address) == Some(&slot);
        }
        if own.matches(input) != Ok(true) {
            return false;
        }
        let precedence = self.contenders.precedence(&own.rule.claim);
        if precedence == Precedence::Alone {
            return true;
        }
        let mut candidates = Vec::new();
        self.index.candidates(input, &mut candidates);
        !candidates.iter().filter(|other| other.precedence.beats(&precedence)).any(|other| {
            let trigger = self.triggers.get(&other.slot);
            trigger.is_some_and(|its| matches(its, other, input, as_of) == Ok(true))
        })
    }

    /// Whether one Trigger would get the event if it arrived now. That includes a copy redriven
    /// to it, which may be all that is left of the event.
    pub fn selects_today(&self, slot: Slot, input: &FilterInput) -> bool {
        let crate::Candidate { partition, event, .. } = &*input.candidate;
        let at_the_end =
            crate::Candidate { partition: *partition, offset: u64::MAX, event: event.clone() };
        self.selects(slot, &FilterInput::new(at_the_end.into()), Revision::MAX)
    }

    /// The Triggers that could lose an event to any version of these. Some of those given may be
    /// among them.
    pub fn yielding_to(&self, slots: impl IntoIterator<Item = Slot>) -> Vec<Slot> {
        let triggers = slots.into_iter().filter_map(|slot| self.triggers.get(&slot));
        let versions = triggers.flat_map(CompiledTrigger::live_versions);
        let precedences = versions.map(|version| self.contenders.precedence(&version.rule.claim));
        let mut beaten = self.contenders.beaten_by(precedences.collect());
        beaten.sort_unstable();
        beaten.dedup();
        beaten.retain(|slot| self.triggers.get(slot).is_some_and(|its| !its.route.deleted));
        beaten
    }
}

/// How a redriven copy names its Trigger: as a dead letter does, so that it outlives the UID.
pub fn address_of(route: &TriggerRoute) -> String {
    format!("{}/{}", route.namespace, route.name)
}

/// A redriven dead letter is for one Trigger, whatever any filter says today.
fn addressee(input: &FilterInput) -> Option<&str> {
    input.candidate.event.note(ADDRESSEE_NOTE)
}

/// The index holds every version of a rule, and only the one in force counts.
fn matches(
    trigger: &CompiledTrigger,
    entry: &Entry,
    input: &FilterInput,
    as_of: Revision,
) -> Result<bool, RuntimeError> {
    match trigger.in_force(input, as_of) {
        Some(version) if version.number == entry.version => version.matches(input),
        _ => Ok(false),
    }
}

#[cfg(test)]
impl Matcher {
    pub(crate) fn holds_nothing(&self) -> bool {
        self.triggers.is_empty() && self.contenders.is_empty() && self.index.is_empty()
    }
}

#[cfg(test)]
impl MatchResult {
    pub(crate) fn candidate_count(&self) -> usize {
        self.candidates.len()
    }
}
