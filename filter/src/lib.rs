//! Which Triggers an event is for.

mod attributes;
mod candidate;
mod matcher;
mod selection;

pub use candidate::{Candidate, HOPS_NOTE};
pub use matcher::{Matcher, Slot};
pub use selection::Selection;
