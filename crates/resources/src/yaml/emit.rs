//! Objects written as YAML that any reader takes back unchanged.

use serde_json::Value;

use crate::text::printable_json;

/// Words that some YAML reader takes for other than a string.
const RESERVED: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];

/// Block-style YAML, with unprintable characters escaped and no newline at the end.
pub fn to_yaml(value: &Value) -> String {
    lines(value).join("\n")
}

fn lines(value: &Value) -> Vec<String> {
    let mut all = Vec::new();
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, field) in fields {
                let (key, inner) = (string(key), lines(field));
                match field {
                    Value::Object(fields) if !fields.is_empty() => {
                        all.push(format!("{key}:"));
                        all.extend(inner.iter().map(|line| format!("  {line}")));
                    }
                    Value::Array(items) if !items.is_empty() => {
                        all.push(format!("{key}:"));
                        all.extend(inner);
                    }
                    _ => all.push(format!("{key}: {}", inner.concat())),
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, line) in items.iter().flat_map(|item| lines(item).into_iter().enumerate()) {
                all.push(format!("{} {line}", if index == 0 { '-' } else { ' ' }));
            }
        }
        Value::String(text) => all.push(string(text)),
        other => all.push(other.to_string()),
    }
    all
}

fn string(text: &str) -> String {
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./: ".contains(c))
        && !text.ends_with([':', ' '])
        && !text.contains(": ")
        && !RESERVED.contains(&text.to_lowercase().as_str());
    if plain { text.to_owned() } else { printable_json(&text.into()) }
}
