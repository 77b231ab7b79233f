mod admission;
mod evaluation;
mod prefilters;

use super::Expression;
use crate::tests::{input, pick};
use crate::{FilterInput, RuntimeError};

fn compile(source: &str) -> Expression {
    Expression::parse(source).unwrap_or_else(|error| panic!("{source}: {error}"))
}

fn run(source: &str, input: &FilterInput) -> Result<bool, RuntimeError> {
    compile(source).passes(input)
}
