mod admission;
mod evaluation;
mod prefilters;

use std::sync::Arc;

use switchyard_event::EventBuilder;

use super::Expression;
use crate::{Candidate, FilterInput, RuntimeError};

fn input(attributes: &[(&str, &str)], data: Option<&str>) -> FilterInput {
    let mut event = EventBuilder::with_capacity(0);
    for (name, value) in attributes {
        event.attribute(name, value);
    }
    let event = event.data(data.map(|data| data.to_owned().into())).build();
    FilterInput::new(Arc::new(Candidate::new(&event, 0, 0)))
}

fn compile(source: &str) -> Expression {
    Expression::parse(source).unwrap_or_else(|error| panic!("{source}: {error}"))
}

fn run(source: &str, input: &FilterInput) -> Result<bool, RuntimeError> {
    compile(source).passes(input)
}

fn pick<'a>(rng: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}
