//! The three types, the casts between them, and errors.

use std::borrow::Cow;
use std::fmt;

/// How many characters of a string an error message shows.
const MAX_SHOWN_CHARS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Boolean(bool),
    Integer(i32),
    String(Cow<'a, str>),
}

/// The specification's kinds of error, other than the parse error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Math,
    Cast,
    MissingAttribute,
    MissingFunction,
    FunctionEvaluation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure<'a> {
    pub kind: ErrorKind,
    pub message: String,
    /// An expression has a value even when it fails: as a rule, the zero value of its type.
    pub value: Value<'a>,
}

pub(super) type Outcome<'a, T = Value<'a>> = Result<T, Failure<'a>>;

impl<'a> Failure<'a> {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), value: Value::Boolean(false) }
    }

    pub(super) fn overflow() -> Self {
        Self::new(ErrorKind::Math, "the result is over 32 bits")
    }

    pub(super) fn yielding(self, value: impl Into<Value<'a>>) -> Self {
        Self { value: value.into(), ..self }
    }
}

impl<'a> Value<'a> {
    pub(super) fn borrowed(&self) -> Value<'_> {
        match self {
            Self::String(text) => Value::String(Cow::Borrowed(text)),
            scalar => scalar.clone(),
        }
    }

    pub(super) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Boolean(value) => Value::Boolean(value),
            Self::Integer(value) => Value::Integer(value),
            Self::String(text) => Value::String(Cow::Owned(text.into_owned())),
        }
    }

    pub(super) fn to_boolean(&self) -> Outcome<'static, bool> {
        match self {
            Self::Boolean(value) => Ok(*value),
            Self::Integer(value) => Ok(*value != 0),
            Self::String(text) if text.eq_ignore_ascii_case("true") => Ok(true),
            Self::String(text) if text.eq_ignore_ascii_case("false") => Ok(false),
            Self::String(_) => Err(self.is_not("a Boolean")),
        }
    }

    pub(super) fn to_integer(&self) -> Outcome<'static, i32> {
        match self {
            Self::Boolean(value) => Ok(i32::from(*value)),
            Self::Integer(value) => Ok(*value),
            Self::String(text) => text.parse().map_err(|_| self.is_not("a 32-bit Integer")),
        }
    }

    pub(super) fn into_text(self) -> Cow<'a, str> {
        match self {
            Self::Boolean(value) => Cow::Borrowed(if value { "true" } else { "false" }),
            Self::Integer(value) => Cow::Owned(value.to_string()),
            Self::String(text) => text,
        }
    }

    /// Compares after casting `self` to the type of `target`.
    pub(super) fn equals(&self, target: &Value<'_>) -> Outcome<'static, bool> {
        Ok(match (self, target) {
            (_, Value::Boolean(target)) => self.to_boolean()? == *target,
            (_, Value::Integer(target)) => self.to_integer()? == *target,
            // Allocates the digits only when they may be equal.
            (Self::Integer(value), Value::String(text)) if text.parse() != Ok(*value) => false,
            (_, Value::String(text)) => self.borrowed().into_text() == *text,
        })
    }

    pub(super) fn is_not(&self, wanted: &str) -> Failure<'static> {
        Failure::new(ErrorKind::Cast, format!("{self} is not {wanted}"))
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(value) => value.fmt(out),
            Self::Integer(value) => value.fmt(out),
            Self::String(text) => match text.char_indices().nth(MAX_SHOWN_CHARS) {
                Some((end, _)) => write!(out, "{:?}...", &text[..end]),
                None => write!(out, "{text:?}"),
            },
        }
    }
}

impl From<bool> for Value<'_> {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

impl From<i32> for Value<'_> {
    fn from(value: i32) -> Self {
        Self::Integer(value)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::String(Cow::Borrowed(text))
    }
}
