//! The `cel` dialect.
//!
//! The `cel` crate supplies the parser, the values, the operators and the functions. The tree is
//! walked here, because the crate's own walk cannot be stopped, copies each item of a loop and
//! compiles a pattern on each call.

mod budget;
mod eval;
mod library;
mod lower;
mod node;
mod operators;
mod parse;
mod prefilter;
#[cfg(test)]
mod tests;
mod value;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::prefilter::Prefilter;
use crate::steps::Steps;
use crate::{FilterInput, RuntimeError, SyntaxError};

/// Messages can quote an event's data, which may be large.
const MAX_MESSAGE_BYTES: usize = 300;

#[derive(Debug)]
pub(crate) struct Expression {
    root: node::Node,
    compiled_bytes: usize,
}

impl Expression {
    pub(crate) fn parse(source: &str) -> Result<Self, SyntaxError> {
        parse::compile(source, lower::Yields::Boolean)
    }

    /// An expression that need not give a Boolean.
    pub(crate) fn parse_value(source: &str) -> Result<Self, SyntaxError> {
        parse::compile(source, lower::Yields::Anything)
    }

    /// The memory that its patterns take.
    pub(crate) fn compiled_bytes(&self) -> usize {
        self.compiled_bytes
    }

    #[cfg(test)]
    pub(crate) fn passes(&self, input: &FilterInput) -> Result<bool, RuntimeError> {
        self.passes_within(input, &Steps::default())
    }

    pub(crate) fn passes_within(
        &self,
        input: &FilterInput,
        steps: &Steps,
    ) -> Result<bool, RuntimeError> {
        evaluate(|| eval::passes(&self.root, input, steps))
    }

    /// The value as an attribute would hold it, or `None` for null.
    pub(crate) fn text_within(
        &self,
        input: &FilterInput,
        steps: &Steps,
    ) -> Result<Option<String>, RuntimeError> {
        evaluate(|| eval::text(&self.root, input, steps))
    }

    pub(crate) fn prefilter(&self) -> Prefilter {
        prefilter::of(&self.root)
    }
}

fn evaluate<T>(walk: impl FnOnce() -> Result<T, value::EvalError>) -> Result<T, RuntimeError> {
    // Evaluation changes only the steps and the input's payload, each whole or not at all.
    catch_unwind(AssertUnwindSafe(walk))
        .map_err(|_| RuntimeError("the CEL library failed on this event".into()))?
        .map_err(|fault| RuntimeError(shorten(fault.to_string())))
}

fn shorten(message: String) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message;
    }
    format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)])
}
