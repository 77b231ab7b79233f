//! Printing results.

use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use serde_json::{Value, json};
use switchyard_resources::manifest::to_yaml;
use switchyard_resources::text::printable_json;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Output {
    #[value(alias = "wide")]
    Text,
    Json,
    Yaml,
}

impl Output {
    /// Prints `value`, or for people what `text` makes of it.
    pub(crate) fn print(
        self,
        value: &Value,
        text: impl FnOnce(&Value) -> String,
    ) -> anyhow::Result<()> {
        print(&match self {
            Self::Text => text(value),
            Self::Json => printable_json(value),
            Self::Yaml => to_yaml(value),
        })
    }
}

/// Prints lines. A reader that has left, as `head` does, is no error and stops no work.
pub(crate) fn print(lines: &str) -> anyhow::Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    match writeln!(io::stdout(), "{lines}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// Prints to standard error, where a failure has no one left to tell.
pub(crate) fn remark(lines: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{lines}");
}

pub(crate) fn as_list(items: Vec<Value>) -> Value {
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = items.into();
    list
}

/// The string at a JSON pointer, or an empty one.
pub(crate) fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The array at a JSON pointer, or an empty one.
pub(crate) fn list<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
