//! One entry of `spec.filters`, ready to evaluate.

use crate::pattern::Pattern;
use crate::prefilter::{Key, Prefilter, Test};
use crate::steps::Steps;
use crate::{FilterInput, RuntimeError, cel, cesql, knative};

pub(crate) enum Tree {
    /// Each named attribute must be present and meet its condition.
    Attributes(&'static str, Vec<(String, Condition)>),
    All(Vec<Tree>),
    /// Never empty.
    Any(Vec<Tree>),
    Not(Box<Tree>),
    Cesql(Box<cesql::Expression>),
    Cel(Box<cel::Expression>),
}

pub(crate) enum Condition {
    Literal(Test),
    /// On the value as Knative's Kafka broker sees it.
    AsKnative(Test),
    /// With its source.
    Pattern(Pattern, Box<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Pass,
    Fail,
    /// It depends on a CEL expression that failed, or the steps ran out. No `not` makes this a pass.
    Unknown,
}

impl From<bool> for Outcome {
    fn from(passes: bool) -> Self {
        if passes { Self::Pass } else { Self::Fail }
    }
}

impl Tree {
    pub(crate) fn passes(&self, input: &FilterInput, steps: &Steps) -> bool {
        self.evaluate(input, steps, &mut None) == Outcome::Pass
    }

    /// Leaves the first run-time error in `error`, whatever the outcome.
    pub(crate) fn evaluate(
        &self,
        input: &FilterInput,
        steps: &Steps,
        error: &mut Option<RuntimeError>,
    ) -> Outcome {
        let result = match self {
            Self::Attributes(_, conditions) => {
                let mut each = conditions.iter().map(|(name, it)| it.met(input, name, steps));
                each.find(|met| *met != Ok(true)).unwrap_or(Ok(true))
            }
            Self::All(trees) => return combine(trees, Outcome::Fail, input, steps, error),
            Self::Any(trees) => return combine(trees, Outcome::Pass, input, steps, error),
            Self::Not(tree) => return tree.evaluate(input, steps, error).inverse(),
            Self::Cesql(expression) => expression.passes_within(input, steps),
            Self::Cel(expression) => expression.passes_within(input, steps),
        };
        result.map(Outcome::from).unwrap_or_else(|failure| {
            error.get_or_insert(failure);
            match self {
                // In Knative, an enclosing `not` inverts a CESQL failure.
                Self::Cesql(_) if !steps.ran_out() => Outcome::Fail,
                _ => Outcome::Unknown,
            }
        })
    }

    pub(crate) fn prefilter(&self) -> Prefilter {
        match self {
            Self::Attributes(_, conditions) => Prefilter::All(
                conditions.iter().map(|(name, wanted)| wanted.prefilter(name)).collect(),
            ),
            Self::All(trees) => Prefilter::All(trees.iter().map(Self::prefilter).collect()),
            Self::Any(trees) => Prefilter::Any(trees.iter().map(Self::prefilter).collect()),
            Self::Not(_) => Prefilter::Always,
            Self::Cesql(expression) => expression.prefilter(),
            Self::Cel(expression) => expression.prefilter(),
        }
    }
}

/// One `decisive` outcome settles the list, even after an unknown one.
fn combine(
    trees: &[Tree],
    decisive: Outcome,
    input: &FilterInput,
    steps: &Steps,
    error: &mut Option<RuntimeError>,
) -> Outcome {
    let mut otherwise = decisive.inverse();
    for tree in trees {
        match tree.evaluate(input, steps, error) {
            outcome if outcome == decisive => return decisive,
            Outcome::Unknown => otherwise = Outcome::Unknown,
            _ => {}
        }
    }
    otherwise
}

impl Outcome {
    fn inverse(self) -> Self {
        match self {
            Self::Pass => Self::Fail,
            Self::Fail => Self::Pass,
            Self::Unknown => Self::Unknown,
        }
    }
}

impl Condition {
    pub(crate) fn met(
        &self,
        input: &FilterInput,
        name: &str,
        steps: &Steps,
    ) -> Result<bool, RuntimeError> {
        let Some(value) = input.attribute(name) else { return Ok(false) };
        Ok(match self {
            Self::Literal(test) => test.passes(value),
            Self::AsKnative(test) => {
                knative::attribute(input, name).is_some_and(|seen| test.passes(&seen))
            }
            Self::Pattern(pattern, _) => {
                steps.spend(pattern.steps(value))?;
                pattern.is_match(value)
            }
        })
    }

    fn prefilter(&self, name: &str) -> Prefilter {
        let key = Key::Attribute(name.into());
        match self {
            Self::Literal(test) => Prefilter::Term(key, test.clone()),
            Self::AsKnative(_) => Prefilter::Term(key, Test::Prefix(String::new())),
            Self::Pattern(pattern, _) => pattern.prefilter(&key),
        }
    }
}
