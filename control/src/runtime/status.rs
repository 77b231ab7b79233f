//! From what the reconcilers find to conditions.

use switchyard_resources::{Condition, FieldError};

use crate::error::describe;

/// Messages quote what users wrote, which may be long.
const MAX_MESSAGE_CHARS: usize = 1024;

/// Why a condition does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    /// The answer is yet to come, rather than no.
    pending: bool,
}

pub(crate) type Verdict<T = ()> = Result<T, Problem>;

impl Problem {
    pub(crate) fn new(reason: &'static str, message: impl AsRef<str>) -> Self {
        let message = message.as_ref().chars().take(MAX_MESSAGE_CHARS).collect();
        Self { reason, message, pending: false }
    }

    pub(crate) fn pending(reason: &'static str, message: impl AsRef<str>) -> Self {
        Self { pending: true, ..Self::new(reason, message) }
    }

    pub(crate) fn invalid_spec(errors: Vec<FieldError>) -> Self {
        Self::new("InvalidSpec", describe(&errors))
    }
}

pub(crate) fn condition<T>(kind: &str, verdict: &Verdict<T>) -> Condition {
    match verdict {
        Ok(_) => Condition::ok(kind),
        Err(Problem { reason, message, pending: true }) => {
            Condition::unknown(kind, reason, message)
        }
        Err(Problem { reason, message, .. }) => Condition::failed(kind, reason, message),
    }
}
