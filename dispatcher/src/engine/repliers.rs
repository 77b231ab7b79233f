//! The Triggers that continue chains of replies, among which an event's budget is divided.
//!
//! Only those seen to reply count, and those that deliver to our own Brokers. Otherwise a Trigger
//! that merely records every event would halve the budget of an honest chain at each hop.

use std::sync::Arc;

use switchyard_delivery::budget::HeldEvent;
use switchyard_filter::{FilterInput, MatchResult, Slot};

use super::Engine;

impl Engine {
    /// Notes, while an event's matches are at hand, how many of them share its budget.
    pub(super) fn count_sharers(&self, held: &HeldEvent, matches: &[Slot]) {
        if self.repliers.len() > 1 {
            let sharers = matches.iter().filter(|slot| self.repliers.contains(slot)).count();
            held.sharers.get_or_init(|| u32::try_from(sharers).unwrap_or(u32::MAX));
        }
    }

    /// Into how many parts this Trigger must divide the budgets of these events.
    pub(super) fn sharers(&self, slot: Slot, events: &[Arc<HeldEvent>]) -> u32 {
        if self.repliers.len() < 2 || !self.repliers.contains(&slot) {
            return 1;
        }
        let mut found = MatchResult::default();
        for held in events.iter().filter(|held| held.sharers.get().is_none()) {
            self.matcher.find(&FilterInput::new(held.candidate.clone()), &mut found);
            self.count_sharers(held, &found.slots);
        }
        events.iter().filter_map(|held| held.sharers.get().copied()).fold(1, u32::max)
    }
}
