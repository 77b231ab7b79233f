//! YAML and JSON text to JSON values, with the line of every field.

pub(crate) mod convert;
pub(crate) mod emit;
pub(crate) mod encoding;
mod json;
pub(crate) mod tree;

use serde_json::Value;

use crate::FieldError;
use crate::shape::Shape;

/// Keys, values and collections in one file.
pub const MAX_NODES: usize = 3_000_000;
pub const MAX_DEPTH: usize = 64;
/// Roughly how much memory the aliases of one file may expand to.
pub const MAX_ALIAS_BYTES: usize = 32 << 20;

/// What the YAML in one annotation may expand to, counted as aliases are.
const MAX_FRAGMENT_BYTES: usize = 4 << 20;

/// An error that does not know its file yet.
pub(crate) struct Fault {
    pub(crate) line: usize,
    pub(crate) field: String,
    pub(crate) message: String,
}

impl Fault {
    pub(crate) fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line, field: String::new(), message: message.into() }
    }
}

pub(crate) fn documents(
    text: &str,
    mut each: impl FnMut(&tree::Node) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut builder = tree::Builder::default();
    match json::as_yaml(text) {
        Some(values) => {
            values.iter().try_for_each(|(line, value)| builder.read(value, *line, &mut each))
        }
        None => builder.read(text, 1, &mut each),
    }
}

/// Reads the one JSON or YAML value that an annotation holds. Empty text is null.
pub(crate) fn fragment(text: &str, shape: Shape) -> Result<Value, String> {
    let mut value = None;
    let read = documents(text, |node| {
        if value.is_some() {
            return Err(Fault::at(node.line, "a second value starts here; only one is read"));
        }
        if node.bytes > MAX_FRAGMENT_BYTES {
            let limit = MAX_FRAGMENT_BYTES >> 20;
            return Err(Fault::at(node.line, format!("expands past the limit of {limit} MiB")));
        }
        value = Some(convert::convert(node, node.line, shape)?.0);
        Ok(())
    });
    read.map(|()| value.unwrap_or_default()).map_err(|Fault { line, field, message }| {
        format!("line {line} of its value: {}", FieldError::new(field, message))
    })
}
