//! Bounds the work of matching one event against one Trigger.

use std::cell::Cell;

use crate::RuntimeError;

const MAX_STEPS: usize = 1_000_000;
/// One step reads or allocates about this much, so the limit on steps limits memory too.
pub(crate) const BYTES_PER_STEP: usize = 32;
/// At worst a search tries every position of the pattern on every byte of the text.
const TRIES_PER_STEP: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error("the filter took more than {MAX_STEPS} steps")]
pub(crate) struct OutOfSteps;

impl From<OutOfSteps> for RuntimeError {
    fn from(error: OutOfSteps) -> Self {
        Self(error.to_string())
    }
}

/// Shared by all of a rule's patterns and expressions. Once it runs out, every `spend` fails.
#[derive(Default)]
pub(crate) struct Steps {
    spent: Cell<usize>,
}

impl Steps {
    pub(crate) fn spend(&self, steps: usize) -> Result<(), OutOfSteps> {
        self.spent.set(self.spent.get().saturating_add(steps));
        if self.ran_out() { Err(OutOfSteps) } else { Ok(()) }
    }

    pub(crate) fn ran_out(&self) -> bool {
        self.spent.get() > MAX_STEPS
    }
}

/// What a search of `text` costs, for a pattern of this many positions.
pub(crate) fn of_search(text: &str, positions: usize) -> usize {
    (text.len() + 1).saturating_mul(positions) / TRIES_PER_STEP
}
