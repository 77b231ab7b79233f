//! What evaluating a node gives: a value or an error.

use cel::ExecutionError;
use cel::common::value::{CowVal, Val};

use crate::steps::OutOfSteps;

pub(super) type Value<'a> = CowVal<'a, 'static>;

#[derive(Debug, thiserror::Error)]
pub(super) enum EvalError {
    #[error(transparent)]
    TooCostly(#[from] OutOfSteps),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Library(Box<ExecutionError>),
}

impl EvalError {
    pub(super) fn expected(what: &str, found: &dyn Val) -> Self {
        Self::Invalid(format!("expected {what}, found {}", found.get_type().name()))
    }
}

impl From<ExecutionError> for EvalError {
    fn from(error: ExecutionError) -> Self {
        Self::Library(error.into())
    }
}
