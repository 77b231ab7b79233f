//! Which Triggers an event is for.

mod candidate;
mod cel;
pub mod cesql;
mod compile;
mod cost;
mod error;
mod explain;
mod extract;
mod index;
mod input;
mod knative;
mod matcher;
mod pattern;
mod payload;
mod permit;
mod precedence;
mod prefilter;
mod steps;
#[cfg(test)]
mod tests;
mod tree;
mod trigger;

pub use switchyard_model::ADDRESSEE_NOTE;

pub use candidate::{Candidate, HOPS_NOTE};
pub use compile::{FilterError, check, check_all};
pub use cost::cost;
pub use error::{RuntimeError, SyntaxError};
pub use explain::{Explanation, explain};
pub use extract::Extractor;
pub use input::FilterInput;
pub use matcher::{MatchResult, Matcher, address_of};
pub use permit::{Forbidden, Permit};
pub use precedence::Slot;
pub use trigger::CompiledTrigger;
