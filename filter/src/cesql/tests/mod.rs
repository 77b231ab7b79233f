mod language;
mod properties;
mod refusals;

use std::sync::Arc;

use switchyard_event::EventBuilder;

use super::Expression;
use crate::{Candidate, FilterInput};

fn input(attributes: &[(&str, &str)]) -> FilterInput {
    let mut event = EventBuilder::with_capacity(0);
    for (name, value) in attributes {
        event.attribute(name, value);
    }
    FilterInput::new(Arc::new(Candidate::new(&event.build(), 0, 0)))
}

fn parsed(source: &str) -> Expression {
    Expression::parse(source).unwrap_or_else(|error| panic!("{source}: {error}"))
}
