//! Walks a compiled expression for one event.

use std::collections::HashMap;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::{CowVal, Val};

use super::library::Function;
use super::node::{Body, Loop, Node};
use super::operators::{self, boolean};
use super::value::{EvalError, Value};
use crate::FilterInput;
use crate::pattern::Pattern;
use crate::steps::Steps;

const CALL_STEPS: usize = 8;

pub(super) fn passes(node: &Node, input: &FilterInput, steps: &Steps) -> Result<bool, EvalError> {
    Scope { input, budget: steps, local: None }.test(node)
}

pub(super) fn text(
    node: &Node,
    input: &FilterInput,
    steps: &Steps,
) -> Result<Option<String>, EvalError> {
    let value = Scope { input, budget: steps, local: None }.value(node)?;
    if value.downcast_ref::<CelNull>().is_some() {
        return Ok(None);
    }
    (value.downcast_ref::<CelString>().map(|it| it.inner().to_owned()))
        .or_else(|| value.downcast_ref::<CelInt>().map(|it| it.inner().to_string()))
        .or_else(|| value.downcast_ref::<CelUInt>().map(|it| it.inner().to_string()))
        .or_else(|| value.downcast_ref::<CelDouble>().map(|it| it.inner().to_string()))
        .or_else(|| value.downcast_ref::<CelBool>().map(|it| it.inner().to_string()))
        .map(Some)
        .ok_or_else(|| EvalError::expected("a string, a number or a Boolean", &*value))
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    input: &'a FilterInput,
    budget: &'a Steps,
    /// The innermost loop's variable, and the scope around that loop.
    local: Option<(&'a (dyn Val + 'static), &'a Scope<'a>)>,
}

impl<'a> Scope<'a> {
    fn test(&self, node: &'a Node) -> Result<bool, EvalError> {
        let value = self.value(node)?;
        let answer = value.downcast_ref::<CelBool>().map(|answer| *answer.inner());
        answer.ok_or_else(|| EvalError::expected("a Boolean", &*value))
    }

    fn value(&self, node: &'a Node) -> Result<Value<'a>, EvalError> {
        self.budget.spend(1)?;
        match node {
            Node::Constant(value) => Ok(CowVal::Borrowed(value.as_ref())),
            Node::Attributes => self.attributes(),
            Node::Attribute(name) => self.attribute(name),
            Node::HasAttribute(name) => self.find_attribute(name).map(|it| boolean(it.is_some())),
            Node::Data => {
                self.input.payload().value().map(CowVal::Borrowed).map_err(EvalError::Invalid)
            }
            Node::Local(distance) => self.local(*distance),
            Node::Field(parent, name) => operators::index(self.value(parent)?, name, self.budget),
            Node::HasField(parent, name) => {
                operators::has_key(&*self.value(parent)?, name, self.budget).map(boolean)
            }
            Node::And(operands) => decide(false, operands.iter().map(|node| self.test(node))),
            Node::Or(operands) => decide(true, operands.iter().map(|node| self.test(node))),
            Node::Not(operand) => self.test(operand).map(|answer| boolean(!answer)),
            Node::Negate(operand) => operators::negate(&*self.value(operand)?),
            Node::Conditional(parts) => {
                self.value(if self.test(&parts[0])? { &parts[1] } else { &parts[2] })
            }
            Node::Binary(operator, operands) => {
                let (left, right) = (self.value(&operands[0])?, self.value(&operands[1])?);
                operators::apply(*operator, left, &*right, self.budget)
            }
            Node::Matches(text, pattern) => self.matches(text, pattern),
            Node::Call(function, arguments) => self.call(function, arguments),
            Node::List(items) => list(items.iter().map(|item| self.owned(item))),
            Node::Map(entries) => self.map(entries),
            Node::Loop(each) => self.each(each),
        }
    }

    fn owned(&self, node: &'a Node) -> Result<Box<dyn Val>, EvalError> {
        self.budget.own(self.value(node)?)
    }

    /// An event's fields are searched from the start, so a look-up pays for all of them.
    fn find_attribute(&self, name: &str) -> Result<Option<&'a str>, EvalError> {
        self.budget.spend_bytes(name.len() + self.input.candidate.event.packed_fields().len())?;
        Ok(self.input.attribute(name))
    }

    fn attribute(&self, name: &str) -> Result<Value<'a>, EvalError> {
        let value = self.find_attribute(name)?;
        let value = value
            .ok_or_else(|| EvalError::Invalid(format!("the event has no attribute `{name}`")))?;
        Ok(CowVal::owned(CelString::from(value.to_owned())))
    }

    fn attributes(&self) -> Result<Value<'a>, EvalError> {
        let entries = self.input.candidate.event.attributes().map(|(name, value)| {
            let value: Box<dyn Val> = Box::new(CelString::from(value.to_owned()));
            (CelMapKey::from(name.to_owned()), value)
        });
        let map = CelMap::from(entries.collect::<HashMap<_, _>>());
        self.budget.spend_on(&map)?;
        Ok(CowVal::owned(map))
    }

    fn local(&self, distance: usize) -> Result<Value<'a>, EvalError> {
        let local = std::iter::successors(self.local, |(_, outer)| outer.local).nth(distance);
        let (value, _) = local.ok_or_else(|| EvalError::Invalid("unbound loop variable".into()))?;
        Ok(CowVal::Borrowed(value))
    }

    fn matches(&self, text: &'a Node, pattern: &Pattern) -> Result<Value<'a>, EvalError> {
        let value = self.value(text)?;
        let text = operators::text(&*value)?;
        self.budget.spend(pattern.steps(text))?;
        Ok(boolean(pattern.is_match(text)))
    }

    fn call(&self, function: &Function, arguments: &'a [Node]) -> Result<Value<'a>, EvalError> {
        self.budget.spend(CALL_STEPS)?;
        let arguments: Vec<_> =
            arguments.iter().map(|node| self.value(node)).collect::<Result<_, _>>()?;
        for argument in &arguments {
            // Only methods copy a list or a map; the other functions do not look inside one.
            if matches!(function, Function::TimePart(_)) || argument.as_iterable().is_none() {
                self.budget.spend_on(&**argument)?;
            }
        }
        Ok(function.call(arguments)?)
    }

    fn map(&self, entries: &'a [(Node, Node)]) -> Result<Value<'a>, EvalError> {
        self.budget.spend(CALL_STEPS + entries.len())?;
        let mut map = HashMap::with_capacity(entries.len());
        for (key, value) in entries {
            if map.insert(CelMapKey::try_from(self.owned(key)?)?, self.owned(value)?).is_some() {
                return Err(EvalError::Invalid("a map literal repeats a key".into()));
            }
        }
        Ok(CowVal::owned(CelMap::from(map)))
    }

    fn each(&self, each: &'a Loop) -> Result<Value<'a>, EvalError> {
        let range = self.value(&each.range)?;
        if let Some(items) = range.downcast_ref::<CelList>() {
            return self.run(&each.body, &mut items.iter().map(|item| item.as_ref()));
        }
        let map = range.downcast_ref::<CelMap>();
        let map = map.ok_or_else(|| EvalError::expected("a list or a map", &*range))?;
        map.keys().try_for_each(|key| self.budget.spend_on(key.inner()))?;
        // Sorted, so that an event gives the same answer each time that it is matched.
        let mut keys: Vec<_> = map.keys().collect();
        self.budget.spend(keys.len() * keys.len().max(1).ilog2() as usize / 2)?;
        keys.sort_unstable();
        self.run(&each.body, &mut keys.into_iter().map(CelMapKey::inner))
    }

    fn run<'b>(
        &'b self,
        body: &'b Body,
        items: &mut dyn Iterator<Item = &'b (dyn Val + 'static)>,
    ) -> Result<Value<'static>, EvalError> {
        let mut scopes = items.map(|item| Scope { local: Some((item, self)), ..*self });
        match body {
            Body::All(test) => decide(false, scopes.map(|scope| scope.test(test))),
            Body::Exists(test) => decide(true, scopes.map(|scope| scope.test(test))),
            Body::ExistsOne(test) => scopes
                .try_fold(0, |count, scope| Ok(count + usize::from(scope.test(test)?)))
                .map(|count| boolean(count == 1)),
            Body::Collect { condition, item } => list(scopes.filter_map(|scope| {
                let wanted = condition.as_ref().map_or(Ok(true), |test| scope.test(test));
                wanted.and_then(|wanted| wanted.then(|| scope.owned(item)).transpose()).transpose()
            })),
        }
    }
}

/// In CEL one decisive operand outweighs errors in the others, whichever comes first.
fn decide<'a>(
    decisive: bool,
    operands: impl Iterator<Item = Result<bool, EvalError>>,
) -> Result<Value<'a>, EvalError> {
    let mut first_fault = None;
    for operand in operands {
        match operand {
            Ok(answer) if answer == decisive => return Ok(boolean(decisive)),
            Ok(_) => {}
            Err(fault @ EvalError::TooCostly(_)) => return Err(fault),
            Err(fault) => first_fault = first_fault.or(Some(fault)),
        }
    }
    first_fault.map_or(Ok(boolean(!decisive)), Err)
}

fn list<'a>(
    items: impl Iterator<Item = Result<Box<dyn Val>, EvalError>>,
) -> Result<Value<'a>, EvalError> {
    Ok(CowVal::owned(CelList::from(items.collect::<Result<Vec<_>, _>>()?)))
}
