//! Evaluates a tree. An operator whose operand fails yields the zero value of its own type.

use super::function;
use super::like::Pattern;
use super::tree::{Arithmetic, Binary, Logic, Node};
use super::value::{ErrorKind, Failure, Outcome, Value};
use crate::steps::OutOfSteps;

/// Where an expression finds an event's attributes.
pub trait Attributes {
    /// `name` is in lower case.
    fn get(&self, name: &str) -> Option<Value<'_>>;

    /// Asked before a search that may take this many steps. `false` fails the expression.
    fn afford(&self, _steps: usize) -> bool {
        true
    }
}

pub(super) fn evaluate<'a>(node: &'a Node, event: &'a dyn Attributes) -> Outcome<'a> {
    let value = |node| evaluate(node, event);
    match node {
        Node::Literal(literal) => Ok(literal.borrowed()),
        Node::Attribute(name) => event.get(name).ok_or_else(|| {
            Failure::new(ErrorKind::MissingAttribute, format!("the event has no `{name}`"))
        }),
        Node::Exists(name) => Ok(event.get(name).is_some().into()),
        Node::Not(operand) => not(&value(operand).map_err(|failure| failure.yielding(false))?),
        Node::Negate(operand) => typed(
            value(operand).and_then(|operand| calculate(Arithmetic::Subtract, &0.into(), &operand)),
        ),
        Node::Like(operand, pattern) => {
            typed(value(operand).and_then(|operand| like(&operand.into_text(), pattern, event)))
        }
        Node::In(operand, set) => typed(is_in(operand, set, event)),
        Node::Binary(operator, left, right) => binary(*operator, left, right, event),
        Node::Logic(links, last) => typed(logic(links, last, event)),
        Node::Call(function, arguments) => function::call(*function, arguments.iter().map(value)),
        Node::UnknownCall(message) => Err(Failure::new(ErrorKind::MissingFunction, message)),
    }
}

/// The result of an operator of type `T`, whose zero value stands in after any failure.
fn typed<'a, T: Default + Into<Value<'a>>>(outcome: Outcome<'a, T>) -> Outcome<'a> {
    outcome.map(T::into).map_err(|failure| failure.yielding(T::default()))
}

fn not(operand: &Value<'_>) -> Outcome<'static> {
    // The specification's table would cast an Integer here, but its test kit demands an error.
    let cast = match operand {
        Value::Integer(_) => Err(operand.is_not("a Boolean")),
        _ => operand.to_boolean(),
    };
    cast.map(|value| Value::Boolean(!value)).map_err(|failure| failure.yielding(true))
}

fn like<'a>(text: &str, pattern: &Pattern, event: &dyn Attributes) -> Outcome<'a, bool> {
    if !event.afford(pattern.steps(text)) {
        return Err(Failure::new(ErrorKind::FunctionEvaluation, OutOfSteps.to_string()));
    }
    Ok(pattern.matches(text))
}

fn is_in<'a>(operand: &'a Node, set: &'a [Node], event: &'a dyn Attributes) -> Outcome<'a, bool> {
    let wanted = evaluate(operand, event)?;
    for member in set {
        if evaluate(member, event)?.equals(&wanted)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn logic<'a>(
    links: &'a [(Node, Logic)],
    last: &'a Node,
    event: &'a dyn Attributes,
) -> Outcome<'a, bool> {
    // Each true operand of an XOR inverts all that is to its right.
    let mut inverted = false;
    for (operand, operator) in links {
        match (evaluate(operand, event)?.to_boolean()?, operator) {
            (decided @ false, Logic::And) | (decided @ true, Logic::Or) => {
                return Ok(decided != inverted);
            }
            (true, Logic::Xor) => inverted = !inverted,
            _ => {}
        }
    }
    Ok(evaluate(last, event)?.to_boolean()? != inverted)
}

fn binary<'a>(
    operator: Binary,
    left: &'a Node,
    right: &'a Node,
    event: &'a dyn Attributes,
) -> Outcome<'a> {
    let operands = evaluate(left, event).and_then(|left| Ok((left, evaluate(right, event)?)));
    let holds = match operator {
        Binary::Arithmetic(operator) => {
            return typed(operands.and_then(|(left, right)| calculate(operator, &left, &right)));
        }
        Binary::Equal | Binary::NotEqual => {
            let equal = operands.and_then(|(left, right)| left.equals(&right));
            return typed(equal.map(|equal| equal == (operator == Binary::Equal)));
        }
        Binary::Less => i32::lt,
        Binary::LessOrEqual => i32::le,
        Binary::Greater => i32::gt,
        Binary::GreaterOrEqual => i32::ge,
    };
    typed(operands.and_then(|(left, right)| Ok(holds(&left.to_integer()?, &right.to_integer()?))))
}

fn calculate<'a>(operator: Arithmetic, left: &Value<'_>, right: &Value<'_>) -> Outcome<'a, i32> {
    let (left, right) = (left.to_integer()?, right.to_integer()?);
    let result = match operator {
        Arithmetic::Divide | Arithmetic::Remainder if right == 0 => {
            return Err(Failure::new(ErrorKind::Math, "division by zero"));
        }
        Arithmetic::Add => left.checked_add(right),
        Arithmetic::Subtract => left.checked_sub(right),
        Arithmetic::Multiply => left.checked_mul(right),
        Arithmetic::Divide => left.checked_div(right),
        Arithmetic::Remainder => Some(left.wrapping_rem(right)),
    };
    result.ok_or_else(Failure::overflow)
}
