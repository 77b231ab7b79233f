//! Why a filter was refused, or could not be evaluated.

/// A fault in an expression or pattern.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct SyntaxError {
    /// Both count from 1, and columns in characters.
    pub line: usize,
    pub column: usize,
    pub message: String,
}

impl SyntaxError {
    /// The fault at a byte offset of `source`.
    pub(crate) fn at(source: &str, offset: usize, message: impl Into<String>) -> Self {
        let before = &source[..source.floor_char_boundary(offset)];
        let this_line = before.rsplit('\n').next().unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Self { line, column: this_line.chars().count() + 1, message: message.into() }
    }
}

/// Evaluation failed on one event, which the expression therefore does not pass.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RuntimeError(pub String);
