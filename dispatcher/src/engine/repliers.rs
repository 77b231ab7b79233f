//! The Triggers that continue chains of replies, among which an event's budget is divided.
//!
//! Only those seen to reply count, and those that deliver to our own Brokers. Otherwise a Trigger
//! that merely records every event would halve the budget of an honest chain at each hop.

use std::sync::Arc;

use switchyard_filter::{Found, Slot, Subject};

use super::Engine;
use crate::budget::Parcel;

impl Engine {
    /// Notes, while an event's matches are at hand, how many of them share its budget.
    pub(super) fn count_sharers(&self, parcel: &Parcel, matches: &[Slot]) {
        if self.repliers.len() > 1 {
            let sharers = matches.iter().filter(|slot| self.repliers.contains(slot)).count();
            parcel.sharers.get_or_init(|| u32::try_from(sharers).unwrap_or(u32::MAX));
        }
    }

    /// Into how many parts this Trigger must divide the budgets of these events.
    pub(super) fn sharers(&self, slot: Slot, parcels: &[Arc<Parcel>]) -> u32 {
        if self.repliers.len() < 2 || !self.repliers.contains(&slot) {
            return 1;
        }
        let mut found = Found::default();
        for parcel in parcels.iter().filter(|parcel| parcel.sharers.get().is_none()) {
            self.matcher.find(&Subject::new(parcel.candidate.clone()), &mut found);
            self.count_sharers(parcel, &found.slots);
        }
        parcels.iter().filter_map(|parcel| parcel.sharers.get().copied()).fold(1, u32::max)
    }
}
