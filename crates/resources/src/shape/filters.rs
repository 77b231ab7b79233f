//! The shape of a list of filters. Whatever a slip could leave empty is refused, since an empty
//! filter passes every event; only the empty forms that Knative admits are let through.

use serde_json::{Map, Value};

use super::{Shape, describe};
use crate::error::{Problems, check_entries, field_path, hint};
use crate::names;

/// How many filters may stand one inside another.
pub const MAX_FILTER_DEPTH: usize = 16;
/// Entries in `spec.filters`, or in the annotation. Compiling bounds their size together.
pub const MAX_FILTERS: usize = 64;

pub(crate) const DIALECTS: [&str; 10] =
    ["exact", "prefix", "suffix", "regex", "glob", "all", "any", "not", "cesql", "cel"];

/// The shape of what a dialect takes.
pub(crate) fn operand_of(dialect: &str) -> Option<Shape> {
    match dialect {
        "exact" | "prefix" | "suffix" | "regex" | "glob" => Some(Shape::TextMap),
        "all" | "any" => Some(Shape::Filters),
        "not" => Some(Shape::Filter),
        "cesql" | "cel" => Some(Shape::Text),
        _ => None,
    }
}

pub(crate) fn check(filters: &Value, path: &str, problems: &mut Problems) {
    match check_entries(filters.as_array().map_or(0, Vec::len), MAX_FILTERS) {
        Ok(()) => Walk { problems }.list(filters, path, 1),
        Err(message) => problems.add(path, message),
    }
}

struct Walk<'a> {
    problems: &'a mut Problems,
}

impl Walk<'_> {
    fn list(&mut self, value: &Value, path: &str, depth: usize) {
        let Value::Array(filters) = value else {
            return self.expected("a list of filters", value, path);
        };
        for (index, filter) in filters.iter().enumerate() {
            self.filter(filter, &format!("{path}[{index}]"), depth);
        }
    }

    fn filter(&mut self, value: &Value, path: &str, depth: usize) {
        let Value::Object(dialects) = value else {
            return self.expected("one filter, such as `exact: {type: a}`", value, path);
        };
        if depth > MAX_FILTER_DEPTH {
            let message = format!("nests deeper than the limit of {MAX_FILTER_DEPTH} filters");
            return self.problems.add(path, message);
        }
        let named: Vec<_> = DIALECTS.into_iter().filter(|it| dialects.contains_key(*it)).collect();
        if named.len() > 1 {
            let named = named.join(", ");
            let advice = "make each an entry of its own, or use `all`";
            self.problems.add(path, format!("has more than one dialect ({named}); {advice}"));
        }
        for (dialect, operand) in dialects {
            self.operand(dialect, operand, &field_path(path, dialect), depth);
        }
    }

    fn operand(&mut self, dialect: &str, value: &Value, path: &str, depth: usize) {
        match (operand_of(dialect), value) {
            (None, _) => self.problems.add(path, unknown_dialect(dialect)),
            (Some(Shape::Filters), _) => self.list(value, path, depth + 1),
            (Some(Shape::Filter), _) => self.filter(value, path, depth + 1),
            (Some(Shape::TextMap), Value::Object(tests)) => self.tests(dialect, tests, path),
            (Some(Shape::TextMap), _) => self.expected("a mapping of attributes", value, path),
            (_, Value::String(text)) if text.trim().is_empty() => {
                self.problems.add(path, "is empty; it must be an expression");
            }
            (_, Value::String(_)) => {}
            _ => self.expected("an expression in a string", value, path),
        }
    }

    fn tests(&mut self, dialect: &str, tests: &Map<String, Value>, path: &str) {
        let needs_patterns = matches!(dialect, "regex" | "glob");
        if needs_patterns && tests.is_empty() {
            self.problems.add(path, "is empty; it must give an attribute and its pattern");
        }
        for (name, value) in tests {
            let path = field_path(path, name);
            self.problems.check(&path, names::check_attribute(name));
            match value {
                Value::String(pattern) if needs_patterns && pattern.is_empty() => {
                    self.problems.add(path, "is empty; it must be a pattern");
                }
                Value::String(_) => {}
                _ => self.expected("a string", value, &path),
            }
        }
    }

    fn expected(&mut self, what: &str, value: &Value, path: &str) {
        let message = match value {
            Value::Null => format!("has no value; it must be {what}"),
            _ => format!("must be {what}, not {}", describe(value)),
        };
        self.problems.add(path, message);
    }
}

fn unknown_dialect(name: &str) -> String {
    let meant = match name.to_lowercase().as_str() {
        "and" => "all",
        "or" => "any",
        "sql" => "cesql",
        "attributes" | "equals" => "exact",
        _ => name,
    };
    format!("unknown dialect{}", hint(meant, &DIALECTS))
}
