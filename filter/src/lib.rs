//! Which Triggers an event is for.

mod attributes;
mod candidate;
mod cel;
mod error;
mod guard;
mod matcher;
mod pattern;
mod selection;
mod subject;

pub use candidate::{Candidate, HOPS_NOTE};
pub use error::{RuntimeError, SyntaxError};
pub use matcher::{Matcher, Slot};
pub use selection::Selection;
pub use subject::Subject;
