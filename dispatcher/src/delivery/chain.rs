//! What bounds a chain of replies: its length, and the number of events that descend from its
//! first. Length alone is not enough, since two Triggers that always reply double at each hop.

use std::sync::Arc;

use switchyard_event::http::BUDGET_NOTE;
use switchyard_event::{Event, FieldKind};
use switchyard_filter::HOPS_NOTE;
use switchyard_routing::HOPS_LEFT;

use crate::budget::Parcel;

/// How many events may descend from one that a sender posted.
const MAX_DESCENDANTS: u32 = 10_000;

const TRACE_HEADERS: [&str; 3] = ["traceparent", "tracestate", "baggage"];

/// What one request has left of its events' chains. A batch has the least of its members'.
pub(super) struct Chain {
    hops_left: Option<i64>,
    descendants: u32,
}

impl Chain {
    /// `sharers` is how many Triggers may each continue the chain.
    pub(super) fn of(parcels: &[Arc<Parcel>], sharers: u32) -> Self {
        let notes =
            |name| parcels.iter().filter_map(move |parcel| parcel.candidate.event.note(name));
        let budgets = notes(BUDGET_NOTE).filter_map(|budget| budget.parse().ok());
        Self {
            hops_left: notes(HOPS_NOTE).filter_map(|hops| hops.parse().ok()).min(),
            descendants: budgets.fold(MAX_DESCENDANTS, u32::min) / sharers.max(1),
        }
    }

    /// The budget of each of `children` events, or why the chain cannot have so many.
    pub(super) fn bequeath(&self, children: usize) -> Result<u32, String> {
        let children = u32::try_from(children).unwrap_or(u32::MAX);
        let left = self.descendants.checked_sub(children).ok_or_else(|| {
            format!("the chain of replies has used up its budget of {MAX_DESCENDANTS} descendants")
        })?;
        Ok(left / children.max(1))
    }

    /// Gives a reply the chain's counts, whatever it claims, and the trace if it has none.
    pub(super) fn continue_with(&self, reply: &Event, budget: u32, original: &Event) -> Event {
        let mut next = reply.edit(|kind, name| kind != FieldKind::Note && name != HOPS_LEFT);
        next.note(BUDGET_NOTE, &budget.to_string());
        if let Some(hops) = self.hops_left {
            next.attribute(HOPS_LEFT, &hops.to_string());
        }
        let lacks = |name| reply.field(FieldKind::Header, name).is_none();
        for name in TRACE_HEADERS.into_iter().filter(|name| lacks("traceparent") && lacks(name)) {
            if let Some(value) = original.field(FieldKind::Header, name) {
                next.push(FieldKind::Header, name, value);
            }
        }
        next.build()
    }
}

/// An event as another of our Brokers gets it, where the chain goes on.
pub(super) fn with_hop_count(event: &Event) -> Event {
    match event.note(HOPS_NOTE) {
        Some(hops) => event.edit(|_, _| true).attribute(HOPS_LEFT, hops).build(),
        None => event.clone(),
    }
}
