//! The `cel` dialect.
//!
//! The `cel` crate supplies the parser, the values, the operators and the functions. The tree is
//! walked here, because the crate's own walk cannot be stopped, copies each item of a loop and
//! compiles a pattern on each call.

mod budget;
mod eval;
mod guard;
mod library;
mod lower;
mod node;
mod operators;
mod parse;
mod payload;
mod search;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use payload::Payload;

use crate::guard::Guard;
use crate::{RuntimeError, Subject, SyntaxError};

/// Messages can quote an event's data, which may be large.
const MAX_MESSAGE_BYTES: usize = 300;

#[derive(Debug)]
pub(crate) struct Expression(node::Node);

impl Expression {
    pub(crate) fn parse(source: &str) -> Result<Self, SyntaxError> {
        parse::compile(source).map(Self)
    }

    pub(crate) fn passes(&self, subject: &Subject) -> Result<bool, RuntimeError> {
        // Evaluation changes nothing but the subject's payload, which is set whole or not at all.
        catch_unwind(AssertUnwindSafe(|| eval::passes(&self.0, subject)))
            .map_err(|_| RuntimeError("the CEL library failed on this event".into()))?
            .map_err(|fault| RuntimeError(shorten(fault.to_string())))
    }

    pub(crate) fn guard(&self) -> Guard {
        guard::of(&self.0)
    }
}

fn shorten(message: String) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message;
    }
    format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)])
}
