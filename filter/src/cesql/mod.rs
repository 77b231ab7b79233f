//! CloudEvents SQL 1.0.

mod eval;
mod function;
mod knative;
mod lexer;
mod like;
mod parser;
mod prefilter;
#[cfg(test)]
mod tests;
mod tree;
mod value;

pub use self::eval::Attributes;
use self::parser::UnknownCalls;
use self::tree::Node;
pub use self::value::{ErrorKind, Failure, Value};
use crate::prefilter::Prefilter;
use crate::steps::Steps;
use crate::{FilterInput, RuntimeError, SyntaxError};

pub const MAX_SOURCE_BYTES: usize = 16 << 10;
/// Operators, calls and parentheses within each other.
pub const MAX_DEPTH: usize = 64;
/// Literals, attributes, calls and operators, where a run of AND, OR and XOR counts once.
pub const MAX_NODES: usize = 2048;
/// The `_` wildcards in one LIKE pattern, each of which may be tried at every character.
pub const MAX_LIKE_UNDERSCORES: usize = 128;
/// The longest string that a function may build.
pub const MAX_STRING_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct Expression {
    root: Node,
    /// As in Knative's Kafka broker.
    ignores_errors: bool,
}

impl Expression {
    pub fn parse(source: &str) -> Result<Self, SyntaxError> {
        parser::parse(source, UnknownCalls::Refuse).map(|root| Self { root, ignores_errors: false })
    }

    /// As `parse`, but a call that fits no function fails only when it is evaluated.
    pub fn parse_lenient(source: &str) -> Result<Self, SyntaxError> {
        parser::parse(source, UnknownCalls::Defer).map(|root| Self { root, ignores_errors: false })
    }

    pub(crate) fn ignoring_errors(self) -> Self {
        Self { ignores_errors: true, ..self }
    }

    /// Stops at the first error.
    pub fn evaluate<'a>(&'a self, event: &'a dyn Attributes) -> Result<Value<'a>, Failure<'a>> {
        eval::evaluate(&self.root, event)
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
        if self.ignores_errors {
            let passes = knative::passes(&self.root, &Metered { input, steps });
            return Ok(steps.spend(0).map(|()| passes)?);
        }
        match self.evaluate(&Metered { input, steps }) {
            Ok(Value::Boolean(passes)) => Ok(passes),
            Ok(other) => Err(RuntimeError(format!("the result, {other}, is not a Boolean"))),
            Err(failure) => Err(RuntimeError(failure.message)),
        }
    }

    pub(crate) fn prefilter(&self) -> Prefilter {
        prefilter::when_true(&self.root, self.ignores_errors)
    }
}

impl Attributes for FilterInput {
    fn get(&self, name: &str) -> Option<Value<'_>> {
        self.attribute(name).map(Value::from)
    }
}

struct Metered<'a> {
    input: &'a FilterInput,
    steps: &'a Steps,
}

impl Attributes for Metered<'_> {
    fn get(&self, name: &str) -> Option<Value<'_>> {
        self.input.get(name)
    }

    fn afford(&self, steps: usize) -> bool {
        self.steps.spend(steps).is_ok()
    }
}
