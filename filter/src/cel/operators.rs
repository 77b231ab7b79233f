//! Operators on values. Each pays for its work before it starts.

use std::cmp::Ordering;

use cel::common::types::{CelBool, CelDouble, CelList, CelMap, CelString, Kind};
use cel::common::value::{CowVal, Val};

use super::budget::byte_length;
use super::node::{Arithmetic, Operator};
use super::value::{EvalError, Value};
use crate::payload::as_double;
use crate::steps::Steps;

type Operand = dyn Val + 'static;

pub(super) fn boolean<'a>(value: bool) -> Value<'a> {
    static BOTH: [CelBool; 2] = [CelBool::FALSE, CelBool::TRUE];
    CowVal::Borrowed(&BOTH[usize::from(value)])
}

pub(super) fn text(value: &Operand) -> Result<&str, EvalError> {
    let text = value.downcast_ref::<CelString>().map(CelString::inner);
    text.ok_or_else(|| EvalError::expected("a string", value))
}

pub(super) fn apply<'a>(
    operator: Operator,
    left: Value<'a>,
    right: &Operand,
    budget: &Steps,
) -> Result<Value<'a>, EvalError> {
    Ok(boolean(match operator {
        Operator::Index => return index(left, right, budget),
        Operator::Arithmetic(operation) => return calculate(operation, &*left, right, budget),
        Operator::Equal => equal(&*left, right, budget)?,
        Operator::NotEqual => !equal(&*left, right, budget)?,
        Operator::Less => compare(&*left, right, budget)?.is_lt(),
        Operator::LessOrEqual => compare(&*left, right, budget)?.is_le(),
        Operator::Greater => compare(&*left, right, budget)?.is_gt(),
        Operator::GreaterOrEqual => compare(&*left, right, budget)?.is_ge(),
        Operator::In => is_in(&*left, right, budget)?,
        Operator::StartsWith => text(&*left)?.starts_with(scanned(right, budget)?),
        Operator::EndsWith => text(&*left)?.ends_with(scanned(right, budget)?),
        Operator::Contains => scanned(&*left, budget)?.contains(scanned(right, budget)?),
    }))
}

fn scanned<'a>(value: &'a Operand, budget: &Steps) -> Result<&'a str, EvalError> {
    let text = text(value)?;
    budget.spend_bytes(text.len())?;
    Ok(text)
}

pub(super) fn index<'a>(
    parent: Value<'a>,
    key: &Operand,
    budget: &Steps,
) -> Result<Value<'a>, EvalError> {
    fn get<'a>(parent: &'a Operand, key: &Operand) -> Result<Value<'a>, EvalError> {
        let indexer = parent.as_indexer();
        Ok(indexer.ok_or_else(|| EvalError::expected("a map or a list", parent))?.get(key)?)
    }
    budget.spend_on(key)?;
    if key.get_type().kind() == Kind::Double {
        // The library's error for a fraction holds a copy of the list.
        budget.spend_on(&*parent)?;
    }
    match parent {
        CowVal::Borrowed(parent) => get(parent, key),
        CowVal::Owned(parent) => Ok(CowVal::Owned(budget.own(get(parent.as_ref(), key)?)?)),
    }
}

/// The library's equality copies both sides when a number meets another type, so it is given
/// only scalars that could be equal.
fn equal(left: &dyn Val, right: &dyn Val, budget: &Steps) -> Result<bool, EvalError> {
    budget.spend(1)?;
    if let (Some(left), Some(right)) = (left.downcast_ref(), right.downcast_ref()) {
        return equal_lists(left, right, budget);
    }
    if let (Some(left), Some(right)) = (left.downcast_ref(), right.downcast_ref()) {
        return equal_maps(left, right, budget);
    }
    if left.get_type().kind() != right.get_type().kind() {
        return Ok(as_double(left).is_some() && as_double(right).is_some() && left.equals(right));
    }
    budget.spend_bytes(byte_length(left).min(byte_length(right)).unwrap_or(0))?;
    Ok(left.equals(right))
}

fn equal_lists(left: &CelList, right: &CelList, budget: &Steps) -> Result<bool, EvalError> {
    if left.len() != right.len() {
        return Ok(false);
    }
    for (left, right) in left.iter().zip(right.iter()) {
        if !equal(left.as_ref(), right.as_ref(), budget)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Goes on past a difference, so that the cost does not depend on the hash table's order.
fn equal_maps(left: &CelMap, right: &CelMap, budget: &Steps) -> Result<bool, EvalError> {
    use cel::common::traits::Indexer;
    if left.len() != right.len() {
        return Ok(false);
    }
    left.iter().try_fold(true, |so_far, (key, item)| {
        budget.spend_on(key.inner())?;
        let Ok(other) = Indexer::get(right, key.inner()) else { return Ok(false) };
        Ok(equal(item.as_ref(), &*other, budget)? && so_far)
    })
}

fn compare(left: &Operand, right: &Operand, budget: &Steps) -> Result<Ordering, EvalError> {
    let comparer =
        left.as_comparer().ok_or_else(|| EvalError::expected("an ordered value", left))?;
    budget.spend_on(left)?;
    budget.spend_on(right)?;
    Ok(comparer.compare(right)?)
}

fn is_in(needle: &Operand, haystack: &Operand, budget: &Steps) -> Result<bool, EvalError> {
    let Some(items) = haystack.downcast_ref::<CelList>() else {
        return has_key(haystack, needle, budget);
    };
    for item in items.iter() {
        if equal(needle, item.as_ref(), budget)? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn has_key(map: &Operand, key: &Operand, budget: &Steps) -> Result<bool, EvalError> {
    use cel::common::traits::Container;
    let entries = map.downcast_ref::<CelMap>().ok_or_else(|| EvalError::expected("a map", map))?;
    budget.spend_on(key)?;
    Ok(entries.contains(key)?)
}

/// JSON does not tell 2 from 2.0, so an integer that meets a double becomes one.
fn calculate(
    operation: Arithmetic,
    left: &Operand,
    right: &Operand,
    budget: &Steps,
) -> Result<Value<'static>, EvalError> {
    budget.spend_on(left)?;
    budget.spend_on(right)?;
    let has_double = [left, right].iter().any(|value| value.get_type().kind() == Kind::Double);
    let doubles = as_double(left).zip(as_double(right)).filter(|_| has_double);
    let doubles = doubles.map(|(left, right)| (CelDouble::from(left), CelDouble::from(right)));
    let (left, right): (&Operand, &Operand) = match &doubles {
        Some((left, right)) => (left, right),
        None => (left, right),
    };
    let result = match operation {
        Arithmetic::Add => left.as_adder().map(|left| left.add(right)),
        Arithmetic::Subtract => left.as_subtractor().map(|left| left.sub(right)),
        Arithmetic::Multiply => left.as_multiplier().map(|left| left.mul(right)),
        Arithmetic::Divide => left.as_divider().map(|left| left.div(right)),
        Arithmetic::Remainder => left.as_modder().map(|left| left.modulo(right)),
    };
    let result = result.ok_or_else(|| EvalError::expected("an operand for arithmetic", left))??;
    Ok(CowVal::Owned(result.into_owned()))
}

pub(super) fn negate(value: &Operand) -> Result<Value<'static>, EvalError> {
    let negator = value.as_negator().filter(|_| value.get_type().kind() != Kind::Boolean);
    Ok(CowVal::Owned(
        negator.ok_or_else(|| EvalError::expected("a signed number", value))?.negate()?,
    ))
}
