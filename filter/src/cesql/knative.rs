//! Evaluates a tree as Knative's Kafka broker does, with the Java SDK: no error stops it. A missing
//! attribute is false, a failed cast is zero or false, and arithmetic wraps.

use switchyard_event::java_time;

use super::eval::Attributes;
use super::function::{self, Function};
use super::tree::{Arithmetic, Binary, Logic, Node};
use super::value::Value;
use crate::knative::TIME;

pub(super) fn passes(root: &Node, event: &dyn Attributes) -> bool {
    boolean(evaluate(root, event))
}

/// `None` is a missing attribute, which some operators tell from false.
type Operand<'a> = Option<Value<'a>>;

fn evaluate<'a>(node: &'a Node, event: &'a dyn Attributes) -> Operand<'a> {
    let operand = |node| evaluate(node, event);
    Some(match node {
        Node::Literal(literal) => literal.borrowed(),
        Node::Attribute(name) if name == TIME => {
            let received = event.get(name)?.into_text();
            Value::String(java_time::date_time(&received).map_or(received, Into::into))
        }
        Node::Attribute(name) => event.get(name)?,
        Node::Exists(name) => event.get(name).is_some().into(),
        Node::Not(inner) => operand(inner).is_some_and(|it| !boolean(Some(it))).into(),
        Node::Negate(inner) => integer(operand(inner)).wrapping_neg().into(),
        Node::Like(inner, pattern) => {
            let text = value(operand(inner)).into_text();
            (event.afford(pattern.steps(&text)) && pattern.matches(&text)).into()
        }
        Node::In(wanted, set) => {
            let wanted = value(operand(wanted));
            set.iter().any(|member| equals(operand(member), &wanted)).into()
        }
        Node::Binary(operator, left, right) => binary(*operator, operand(left), operand(right)),
        Node::Logic(links, last) => return logic(links, last, event),
        Node::Call(function, arguments) => call(*function, arguments, event),
        Node::UnknownCall(_) => false.into(),
    })
}

fn value(operand: Operand<'_>) -> Value<'_> {
    operand.unwrap_or(Value::Boolean(false))
}

fn boolean(operand: Operand<'_>) -> bool {
    value(operand).to_boolean().unwrap_or_default()
}

fn integer(operand: Operand<'_>) -> i32 {
    value(operand).to_integer().unwrap_or_default()
}

fn equals(cast: Operand<'_>, target: &Value<'_>) -> bool {
    match target {
        Value::Boolean(target) => boolean(cast) == *target,
        Value::Integer(target) => integer(cast) == *target,
        Value::String(target) => value(cast).into_text() == *target,
    }
}

/// AND and OR hand on the operand that decides, even a missing one. XOR makes a new value.
fn logic<'a>(links: &'a [(Node, Logic)], last: &'a Node, event: &'a dyn Attributes) -> Operand<'a> {
    let (mut inverted, mut deciding) = (None, None);
    for (node, operator) in links {
        let operand = evaluate(node, event).map(|it| boolean(Some(it)));
        match (operand == Some(true), operator) {
            (false, Logic::And) | (true, Logic::Or) => {
                deciding = Some(operand);
                break;
            }
            (is_true, Logic::Xor) => inverted = Some(inverted.unwrap_or(false) != is_true),
            _ => {}
        }
    }
    let result = deciding.unwrap_or_else(|| evaluate(last, event).map(|it| boolean(Some(it))));
    inverted.map(|inverted| (result == Some(true)) != inverted).or(result).map(Value::Boolean)
}

fn binary(operator: Binary, left: Operand<'_>, right: Operand<'_>) -> Value<'static> {
    let (Some(_), Some(target)) = (&left, &right) else {
        return if matches!(operator, Binary::Arithmetic(_)) { 0.into() } else { false.into() };
    };
    let holds = match operator {
        Binary::Equal => return equals(left, target).into(),
        Binary::NotEqual => return (!equals(left, target)).into(),
        Binary::Arithmetic(it) => return calculate(it, integer(left), integer(right)).into(),
        Binary::Less => i32::lt,
        Binary::LessOrEqual => i32::le,
        Binary::Greater => i32::gt,
        Binary::GreaterOrEqual => i32::ge,
    };
    holds(&integer(left), &integer(right)).into()
}

fn calculate(operator: Arithmetic, left: i32, right: i32) -> i32 {
    match operator {
        Arithmetic::Divide | Arithmetic::Remainder if right == 0 => 0,
        Arithmetic::Add => left.wrapping_add(right),
        Arithmetic::Subtract => left.wrapping_sub(right),
        Arithmetic::Multiply => left.wrapping_mul(right),
        Arithmetic::Divide => left.wrapping_div(right),
        Arithmetic::Remainder => left.wrapping_rem(right),
    }
}

/// The arguments are evaluated first, so the function itself meets none of their errors.
fn call(function: Function, arguments: &[Node], event: &dyn Attributes) -> Value<'static> {
    let (mut values, mut bytes) = (Vec::with_capacity(arguments.len()), 0);
    for (place, node) in arguments.iter().enumerate() {
        let argument = match (function, place) {
            (Function::Abs, _) | (Function::Left | Function::Right | Function::Substring, 1..) => {
                integer(evaluate(node, event)).into()
            }
            _ => value(evaluate(node, event)).into_owned(),
        };
        bytes += if let Value::String(text) = &argument { text.len() } else { 0 };
        if bytes > 2 * super::MAX_STRING_BYTES {
            return function.zero();
        }
        values.push(Ok(argument));
    }
    function::call(function, values.into_iter()).unwrap_or_else(|failure| failure.value)
}
