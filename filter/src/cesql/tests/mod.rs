mod language;
mod properties;
mod refusals;

use super::Expression;
use crate::FilterInput;

fn input(attributes: &[(&str, &str)]) -> FilterInput {
    crate::tests::input(attributes, None)
}

fn parsed(source: &str) -> Expression {
    Expression::parse(source).unwrap_or_else(|error| panic!("{source}: {error}"))
}
