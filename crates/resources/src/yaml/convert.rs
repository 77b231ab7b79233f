//! A document's tree to JSON objects: merge keys, lists, and the types of unquoted scalars.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Map, Number, Value};

use super::Fault;
use super::tree::{Content, Node};
use crate::field_path;
use crate::shape::Shape;

/// The line of a value, and of those inside it by their piece of a path: `.name` or `[0]`.
#[derive(Debug)]
pub(crate) struct Lines {
    line: usize,
    inner: Box<[(Box<str>, Lines)]>,
}

impl Lines {
    pub(crate) fn line_of(&self, path: &str) -> usize {
        let dot = if path.starts_with('[') { "" } else { "." };
        self.deepest(&format!("{dot}{path}"))
    }

    fn deepest(&self, path: &str) -> usize {
        let step = self.inner.iter().find_map(|(piece, lines)| {
            let rest = path.strip_prefix(&**piece)?;
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some((lines, rest))
        });
        step.map_or(self.line, |(lines, rest)| lines.deepest(rest))
    }
}

fn piece(key: &str) -> String {
    field_path("_", key).split_off(1)
}

/// A mapping's values by key, each with the line of its key.
pub(crate) type Entries<'a> = BTreeMap<&'a str, (usize, &'a Node)>;

pub(crate) fn convert(node: &Node, line: usize, shape: Shape) -> Result<(Value, Lines), Fault> {
    let mut inner = Vec::new();
    let mut child = |piece: String, node, line, shape| {
        let (value, lines) = convert(node, line, shape).map_err(|mut fault: Fault| {
            fault.field.insert_str(0, &piece);
            fault
        })?;
        inner.push((piece.into_boxed_str(), lines));
        Ok(value)
    };
    let value = match &node.content {
        Content::Plain(text) if is_null(text) => Value::Null,
        Content::Plain(text) if !shape.is_text() => typed(text),
        Content::Plain(text) | Content::Text(text) => Value::from(text.as_str()),
        Content::Sequence(items) => (items.iter().enumerate())
            .map(|(index, item)| child(format!("[{index}]"), item, item.line, shape.item()))
            .collect::<Result<_, Fault>>()?,
        Content::Mapping(nodes) => {
            let mut fields = Map::new();
            for (key, (line, value)) in entries(nodes)? {
                let shape = shape.field(key).unwrap_or(Shape::Any);
                fields.insert(key.to_owned(), child(piece(key), value, line, shape)?);
            }
            Value::Object(fields)
        }
    };
    Ok((value, Lines { line, inner: inner.into() }))
}

pub(crate) fn entries(nodes: &[Rc<Node>]) -> Result<Entries<'_>, Fault> {
    let mut own = Entries::new();
    let mut merged = Entries::new();
    for [key, value] in nodes.as_chunks().0 {
        let Some(name) = key.text() else {
            let message = "a key must be a string; is this a template that was not rendered?";
            return Err(Fault::at(key.line, message));
        };
        if matches!(&key.content, Content::Plain(text) if text == "<<") {
            merge(value, key.line, &mut merged)?;
        } else if let Some((first, _)) = own.insert(name, (key.line, value)) {
            let hint = if name == "apiVersion" { "; is a `---` missing?" } else { "" };
            let message = format!("is given twice, first on line {first}{hint}");
            return Err(Fault { line: key.line, field: piece(name), message });
        }
    }
    merged.append(&mut own);
    Ok(merged)
}

/// Of several merged mappings, the first that has a key gives its value.
fn merge<'a>(source: &'a Node, line: usize, into: &mut Entries<'a>) -> Result<(), Fault> {
    match &source.content {
        Content::Sequence(sources) => sources.iter().try_for_each(|next| merge(next, line, into)),
        Content::Mapping(nodes) => {
            for (key, value) in entries(nodes)? {
                into.entry(key).or_insert(value);
            }
            Ok(())
        }
        _ => Err(Fault::at(line, "`<<` takes a mapping or a list of mappings")),
    }
}

pub(crate) fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// Only JSON's numbers count: `010` is eight to one YAML reader and ten to another.
fn typed(text: &str) -> Value {
    match text {
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ => text.parse::<Number>().map_or_else(|_| text.into(), Value::Number),
    }
}
