//! From a filter as written to a tree, within limits.

use std::collections::BTreeMap;

use switchyard_model::Rule;
use switchyard_resources::{AttributeTests, Filter, MAX_FILTER_DEPTH};

use crate::pattern::Pattern;
use crate::prefilter::Test;
use crate::tree::{Condition, Tree};
use crate::{SyntaxError, cel, cesql, knative};

// Each is for all of one Trigger's filters together.
/// Nested entries and attribute tests.
const MAX_CLAUSES: usize = 4096;
/// Patterns and expressions, which take far more memory than their text.
const MAX_PROGRAMS: usize = 128;
const MAX_TEXT_BYTES: usize = 128 * 1024;
/// Of all patterns, those in CEL expressions included.
const MAX_COMPILED_BYTES: usize = 2 * 1024 * 1024;

/// Why a filter was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {message}")]
pub struct FilterError {
    /// Below the filter, such as `all[1].cesql`.
    pub path: String,
    pub message: String,
}

/// Whether the filter's patterns and expressions compile, and it is within every limit.
pub fn check(filter: &Filter) -> Result<(), FilterError> {
    Compiler::default().filter(filter, 1).map(drop)
}

/// The same for all of a Trigger's filters, which share the limits. An error comes with the index
/// of the first filter that is at fault.
pub fn check_all(filters: &[Filter]) -> Result<(), (usize, FilterError)> {
    compile(filters).map(drop)
}

pub(crate) fn compile(filters: &[Filter]) -> Result<Box<[Tree]>, (usize, FilterError)> {
    let mut compiler = Compiler::default();
    let numbered = filters.iter().enumerate();
    numbered.map(|(at, filter)| compiler.filter(filter, 1).map_err(|error| (at, error))).collect()
}

/// The trees and the length of their text, if they compile.
pub(crate) fn with_text_bytes(filters: &[Filter]) -> Option<(Vec<Tree>, usize)> {
    let mut compiler = Compiler::default();
    Some((compiler.list("", filters, 0).ok()?, compiler.text_bytes))
}

/// `spec.filter.attributes`, where an empty value asks only that the attribute be present.
pub(crate) fn attributes(attributes: &BTreeMap<String, String>) -> Tree {
    let conditions = attributes.iter().map(|(name, value)| {
        let test = if value.is_empty() { Test::Prefix } else { Test::Exact };
        (name.clone(), Condition::Literal(test(value.clone())))
    });
    Tree::Attributes("attributes", conditions.collect())
}

/// The rule as Knative's Kafka broker reads it, if that may pass other events than ours does.
pub(crate) fn as_knative(rule: &Rule) -> Option<Tree> {
    let differs = rule.attributes.values().any(String::is_empty);
    let mut compiler = Compiler { as_knative: true, differs, ..Compiler::default() };
    let mut trees = compiler.list("", &rule.filters, 0).ok()?;
    trees.push(compiler.literals("attributes", &rule.attributes, Test::Exact).ok()?);
    compiler.differs.then_some(Tree::All(trees))
}

#[derive(Default)]
struct Compiler {
    as_knative: bool,
    /// Whether Knative's reading of something so far is not ours.
    differs: bool,
    clauses: usize,
    programs: usize,
    text_bytes: usize,
    compiled_bytes: usize,
}

impl Compiler {
    fn filter(&mut self, filter: &Filter, depth: usize) -> Result<Tree, FilterError> {
        within(depth, MAX_FILTER_DEPTH, "levels of nesting")?;
        self.clause(0)?;
        Ok(match filter {
            Filter::Empty => Tree::All(Vec::new()),
            Filter::Exact(tests) => self.literals("exact", tests, Test::Exact)?,
            Filter::Prefix(tests) => self.literals("prefix", tests, Test::Prefix)?,
            Filter::Suffix(tests) => self.literals("suffix", tests, Test::Suffix)?,
            Filter::Regex(tests) => self.patterns("regex", tests, Pattern::regex)?,
            Filter::Glob(tests) => self.patterns("glob", tests, Pattern::glob)?,
            Filter::All(filters) => Tree::All(self.list("all", filters, depth)?),
            // Knative reads an empty list as no filter at all.
            Filter::Any(filters) if filters.is_empty() => Tree::All(Vec::new()),
            Filter::Any(filters) => Tree::Any(self.list("any", filters, depth)?),
            Filter::Not(inner) => {
                Tree::Not(self.filter(inner, depth + 1).map_err(|e| e.under("not"))?.into())
            }
            // Likewise an empty expression.
            Filter::Cesql(source) if source.is_empty() => Tree::All(Vec::new()),
            Filter::Cesql(source) => {
                let expression = self.program(source, cesql::Expression::parse, |_| 0);
                let mut expression = expression.map_err(|e| e.under("cesql"))?;
                if self.as_knative {
                    (expression, self.differs) = (expression.ignoring_errors(), true);
                }
                Tree::Cesql(expression.into())
            }
            Filter::Cel(source) => {
                let expression =
                    self.program(source, cel::Expression::parse, cel::Expression::compiled_bytes);
                Tree::Cel(expression.map_err(|e| e.under("cel"))?.into())
            }
        })
    }

    fn list(
        &mut self,
        dialect: &str,
        filters: &[Filter],
        depth: usize,
    ) -> Result<Vec<Tree>, FilterError> {
        let mut trees = Vec::with_capacity(filters.len());
        for (at, filter) in filters.iter().enumerate() {
            let tree = self.filter(filter, depth + 1);
            trees.push(tree.map_err(|e| e.under(&format!("{dialect}[{at}]")))?);
        }
        Ok(trees)
    }

    /// As in Knative's Kafka broker, a key with an empty value is left out.
    fn literals(
        &mut self,
        dialect: &'static str,
        tests: &AttributeTests,
        test: fn(String) -> Test,
    ) -> Result<Tree, FilterError> {
        let mut conditions = Vec::with_capacity(tests.len());
        for (name, value) in tests.iter().filter(|(_, value)| !value.is_empty()) {
            self.clause(name.len() + value.len()).map_err(|e| e.under(name).under(dialect))?;
            let differs = self.as_knative && knative::sees_otherwise(name, value);
            let condition = if differs { Condition::AsKnative } else { Condition::Literal };
            conditions.push((name.clone(), condition(test(value.clone()))));
            self.differs |= differs;
        }
        Ok(Tree::Attributes(dialect, conditions))
    }

    fn patterns(
        &mut self,
        dialect: &'static str,
        tests: &AttributeTests,
        parse: fn(&str) -> Result<Pattern, SyntaxError>,
    ) -> Result<Tree, FilterError> {
        if tests.is_empty() {
            return Err(FilterError::new("names no attribute".into()).under(dialect));
        }
        let mut conditions = Vec::with_capacity(tests.len());
        for (name, source) in tests {
            let pattern = self
                .clause(name.len())
                .and_then(|()| self.program(source, parse, Pattern::compiled_bytes));
            let pattern = pattern.map_err(|e| e.under(name).under(dialect))?;
            conditions.push((name.clone(), Condition::Pattern(pattern, source.as_str().into())));
        }
        Ok(Tree::Attributes(dialect, conditions))
    }

    fn program<T>(
        &mut self,
        source: &str,
        parse: fn(&str) -> Result<T, SyntaxError>,
        compiled_bytes: fn(&T) -> usize,
    ) -> Result<T, FilterError> {
        self.programs += 1;
        within(self.programs, MAX_PROGRAMS, "patterns and expressions")?;
        if source.is_empty() {
            return Err(FilterError::new("is empty".into()));
        }
        let program = parse(source).map_err(|error| FilterError::new(error.to_string()))?;
        self.text(source.len())?;
        self.compiled_bytes += compiled_bytes(&program);
        within(self.compiled_bytes, MAX_COMPILED_BYTES, "bytes of compiled patterns")?;
        Ok(program)
    }

    fn clause(&mut self, text_bytes: usize) -> Result<(), FilterError> {
        self.clauses += 1;
        within(self.clauses, MAX_CLAUSES, "clauses")?;
        self.text(text_bytes)
    }

    fn text(&mut self, bytes: usize) -> Result<(), FilterError> {
        self.text_bytes += bytes;
        within(self.text_bytes, MAX_TEXT_BYTES, "bytes of text")
    }
}

fn within(count: usize, limit: usize, what: &str) -> Result<(), FilterError> {
    if count <= limit {
        return Ok(());
    }
    Err(FilterError::new(format!("a Trigger's filters may have at most {limit} {what}")))
}

impl FilterError {
    fn new(message: String) -> Self {
        Self { path: String::new(), message }
    }

    pub(crate) fn under(mut self, step: &str) -> Self {
        self.path =
            if self.path.is_empty() { step.into() } else { format!("{step}.{}", self.path) };
        self
    }
}
