//! What one Trigger selects, at each offset of the log.

use std::sync::Arc;

use switchyard_model::{Revision, Rule, SOURCE_ID, SOURCE_ID_NOTE, SelectedObject, TriggerRoute};

use crate::prefilter::{Key, Prefilter, Test};
use crate::steps::Steps;
use crate::tree::{Outcome, Tree};
use crate::{FilterError, FilterInput, RuntimeError, compile};

pub(crate) const SOURCE: &str = "source";

pub struct CompiledTrigger {
    pub(crate) route: Arc<TriggerRoute>,
    /// One for each of the route's rules.
    compiled: Box<[Result<Compiled, FilterError>]>,
}

pub(crate) struct Compiled {
    pub(crate) attributes: Tree,
    pub(crate) filters: Box<[Tree]>,
    /// On a Broker of Knative's class, an event that passes this matches whatever the others say.
    as_knative: Option<Box<Tree>>,
}

/// One version of a Trigger's rule.
#[derive(Clone, Copy)]
pub(crate) struct Version<'a> {
    /// Its place among the Trigger's versions.
    pub(crate) number: usize,
    pub(crate) rule: &'a Rule,
    pub(crate) compiled: &'a Result<Compiled, FilterError>,
}

impl CompiledTrigger {
    /// A rule that does not compile matches nothing.
    pub fn compile(route: &Arc<TriggerRoute>) -> Self {
        let compiled = route.rules.iter().map(|version| Compiled::new(&version.rule)).collect();
        Self { route: route.clone(), compiled }
    }

    /// The version in force at the input's offset, as known at revision `as_of`.
    pub(crate) fn in_force(&self, input: &FilterInput, as_of: Revision) -> Option<Version<'_>> {
        let event = &input.candidate;
        let number = self.route.rules.iter().rposition(|version| {
            version.revision <= as_of && version.start(event.partition) <= event.offset
        })?;
        Some(self.version(number))
    }

    /// The versions that can match an event.
    pub(crate) fn live_versions(&self) -> impl Iterator<Item = Version<'_>> {
        let versions = (0..self.compiled.len()).map(|number| self.version(number));
        versions.filter(|version| version.live().is_some())
    }

    fn version(&self, number: usize) -> Version<'_> {
        Version { number, rule: &self.route.rules[number].rule, compiled: &self.compiled[number] }
    }
}

impl Compiled {
    fn new(rule: &Rule) -> Result<Self, FilterError> {
        let filters = compile::compile(&rule.filters)
            .map_err(|(at, error)| error.under(&format!("filters[{at}]")))?;
        let as_knative = rule.as_knative.then(|| compile::as_knative(rule)).flatten().map(Box::new);
        Ok(Self { attributes: compile::attributes(&rule.attributes), filters, as_knative })
    }

    pub(crate) fn passes_as_knative(&self, input: &FilterInput, steps: &Steps) -> bool {
        self.as_knative.as_deref().is_some_and(|tree| tree.passes(input, steps))
    }

    fn trees(&self) -> impl Iterator<Item = &Tree> {
        std::iter::once(&self.attributes).chain(&self.filters)
    }
}

impl Version<'_> {
    fn live(&self) -> Option<&Compiled> {
        self.compiled.as_ref().ok().filter(|_| !self.rule.matches_nothing)
    }

    /// An error is a non-match in which a run-time error had a part.
    pub(crate) fn matches(&self, input: &FilterInput) -> Result<bool, RuntimeError> {
        let Some(compiled) = self.live() else { return Ok(false) };
        if self.rule.source.as_ref().is_some_and(|source| !is_from(source, input)) {
            return Ok(false);
        }
        let steps = Steps::default();
        for tree in compiled.trees() {
            let mut error = None;
            if tree.evaluate(input, &steps, &mut error) != Outcome::Pass {
                return match compiled.passes_as_knative(input, &steps) {
                    true => Ok(true),
                    false => error.map_or(Ok(false), Err),
                };
            }
        }
        Ok(true)
    }

    pub(crate) fn prefilter(&self) -> Prefilter {
        let Some(compiled) = self.live() else { return Prefilter::Any(Vec::new()) };
        let source = self.rule.source.iter().map(source_prefilter);
        let own = compiled.trees().map(Tree::prefilter);
        let Some(as_knative) = &compiled.as_knative else {
            return Prefilter::All(source.chain(own).collect());
        };
        let either = Prefilter::Any(vec![Prefilter::All(own.collect()), as_knative.prefilter()]);
        Prefilter::All(source.chain([either]).collect())
    }
}

pub(crate) fn is_from(source: &SelectedObject, input: &FilterInput) -> bool {
    let is_named =
        || input.attribute(SOURCE).is_some_and(|its| source.names.iter().any(|name| name == its));
    match input.attribute(SOURCE_ID) {
        Some(id) if id == &*source.uid => true,
        // Its ingress had authenticated the sender, but not yet heard of this rule.
        Some(id) if source.subjects.iter().any(|sender| sender == id) => true,
        Some(id) => {
            source.former_uid.as_deref() == Some(id)
                && input.candidate.event.note(SOURCE_ID_NOTE).is_some()
                && is_named()
        }
        None => is_named(),
    }
}

/// `names` also admits the events that bear the former UID.
pub(crate) fn source_prefilter(source: &SelectedObject) -> Prefilter {
    let equal = |name: &str, value: &str| {
        Prefilter::Term(Key::Attribute(name.into()), Test::Exact(value.into()))
    };
    let names = source.names.iter().map(|name| equal(SOURCE, name));
    let subjects = source.subjects.iter().map(|sender| equal(SOURCE_ID, sender));
    Prefilter::Any(names.chain(subjects).chain([equal(SOURCE_ID, &source.uid)]).collect())
}
