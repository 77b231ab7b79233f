//! Why something is not a CloudEvent.

use std::fmt::Display;

/// How many characters of outside text an error repeats.
const MAX_QUOTED: usize = 80;

/// The text names the attribute at fault and, in a batch, the member's index.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidEvent(String);

impl InvalidEvent {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(crate) fn attribute(name: &str, problem: impl Display) -> Self {
        Self(format!("attribute {} {problem}", quoted(name)))
    }

    pub(crate) fn at_index(self, index: usize) -> Self {
        Self(format!("event at index {index} of the batch: {self}"))
    }
}

/// Outside text, cut short and escaped so that it is safe in a log line.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
