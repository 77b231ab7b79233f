//! Matching with no index and no compiled tree: every filter, straight from how it is written.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use regex::Regex;
use switchyard_model::{Priority, Revision, Rule, TriggerRoute};
use switchyard_resources::{AttributeTests, Filter};

use crate::{FilterInput, Slot, cel, cesql};

pub(super) type Triggers = BTreeMap<Slot, Arc<TriggerRoute>>;

/// Keeps what it has parsed, only so that the test is quick.
#[derive(Default)]
pub(super) struct Naive {
    regexes: RefCell<HashMap<String, Regex>>,
    cel: RefCell<HashMap<String, cel::Expression>>,
}

impl Naive {
    /// The Triggers whose own rule matches.
    pub(super) fn matching<'a>(
        &self,
        triggers: &'a Triggers,
        input: &FilterInput,
        as_of: Revision,
    ) -> Vec<(Slot, &'a Priority)> {
        let event = &input.candidate;
        let matching = triggers.iter().filter_map(|(slot, trigger)| {
            let known = trigger.rules.iter().filter(|version| version.revision <= as_of);
            let rule = &known.rev().find(|v| v.start(event.partition) <= event.offset)?.rule;
            self.matches(rule, input).then_some((*slot, &rule.claim))
        });
        matching.collect()
    }

    fn matches(&self, rule: &Rule, input: &FilterInput) -> bool {
        let from_source = rule.source.as_ref().is_none_or(|source| {
            let named = |name: &String| input.attribute("source") == Some(name);
            let id = input.attribute("sourceid");
            id == Some(&source.uid) || (id.is_none() && source.names.iter().any(named))
        });
        !rule.matches_nothing
            && from_source
            && each(&rule.attributes, input, |value, want| want.is_empty() || value == want)
            && rule.filters.iter().all(|filter| self.passes(filter, input) == Some(true))
    }

    /// `None` if the answer hangs on a CEL error.
    fn passes(&self, filter: &Filter, input: &FilterInput) -> Option<bool> {
        let literal = |tests: &AttributeTests, test: fn(&str, &str) -> bool| {
            let mut tests = tests.clone();
            tests.retain(|_, want| !want.is_empty());
            Some(each(&tests, input, test))
        };
        let list = |filters: &[Filter], decisive: bool| {
            let results: Vec<_> = filters.iter().map(|f| self.passes(f, input)).collect();
            let decided = results.contains(&Some(decisive));
            (decided || !results.contains(&None)).then_some(decided == decisive)
        };
        match filter {
            Filter::Empty => Some(true),
            Filter::Exact(tests) => literal(tests, |value, want| value == want),
            Filter::Prefix(tests) => literal(tests, |value, want| value.starts_with(want)),
            Filter::Suffix(tests) => literal(tests, |value, want| value.ends_with(want)),
            Filter::Regex(tests) => Some(each(tests, input, |v, want| self.regex(want, v))),
            Filter::Glob(tests) => Some(each(tests, input, |value, want| glob(want, value))),
            Filter::All(filters) => list(filters, false),
            Filter::Any(filters) => list(filters, !filters.is_empty()),
            Filter::Not(filter) => self.passes(filter, input).map(|passes| !passes),
            Filter::Cesql(source) => {
                Some(cesql::Expression::parse(source).unwrap().passes(input) == Ok(true))
            }
            Filter::Cel(source) => {
                let parse = || cel::Expression::parse(source).unwrap();
                self.cel.borrow_mut().entry(source.clone()).or_insert_with(parse).passes(input).ok()
            }
        }
    }

    pub(super) fn regex(&self, source: &str, value: &str) -> bool {
        let parse = || Regex::new(source).unwrap();
        self.regexes.borrow_mut().entry(source.into()).or_insert_with(parse).is_match(value)
    }
}

fn each(tests: &AttributeTests, input: &FilterInput, test: impl Fn(&str, &str) -> bool) -> bool {
    tests.iter().all(|(name, want)| input.attribute(name).is_some_and(|value| test(value, want)))
}

/// Knows only the forms that the random globs use.
pub(super) fn glob(pattern: &str, value: &str) -> bool {
    let (mut rest, mut after) = (pattern.chars(), value.chars());
    let next = after.next();
    let (token, rest, after) = (rest.next(), rest.as_str(), after.as_str());
    match token {
        None => value.is_empty(),
        Some('*') => glob(rest, value) || (next.is_some() && glob(pattern, after)),
        Some('?') => next.is_some() && glob(rest, after),
        Some('[') => {
            let (set, rest) = rest.split_once(']').unwrap();
            next.is_some_and(|next| set.contains(next) != set.starts_with('!')) && glob(rest, after)
        }
        Some('{') => {
            let (choices, rest) = rest.split_once('}').unwrap();
            choices.split(',').any(|choice| glob(&format!("{choice}{rest}"), value))
        }
        literal => literal == next && glob(rest, after),
    }
}

/// Which of the Triggers that match get the event.
pub(super) fn winners(triggers: &Triggers, matching: &[(Slot, &Priority)]) -> Vec<Slot> {
    let loses = |own: &Priority, other: &Priority| match &own.route {
        Some(_) if own.route != other.route => false,
        Some(_) if own.fallback == other.fallback => other.order < own.order,
        Some(_) => own.fallback,
        None => own.fallback && (other.route.is_some() || !other.fallback),
    };
    let kept = matching.iter().filter(|(_, own)| !matching.iter().any(|(_, its)| loses(own, its)));
    kept.map(|(slot, _)| *slot).filter(|slot| !triggers[slot].deleted).collect()
}
