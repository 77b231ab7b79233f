//! Filling one cell of a table of objects.

use jiff::Timestamp;
use serde_json::Value;

/// A title, and how to fill a cell from an object.
pub type Column = (&'static str, fn(&Value) -> String);

pub(crate) const URL: Column = ("URL", |object| text(object, "/status/address/url").into());

/// The time since an RFC 3339 timestamp, in its largest fitting unit.
pub fn age(since: &str) -> String {
    let Ok(since) = since.parse::<Timestamp>() else { return String::new() };
    match Timestamp::now().duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub(crate) fn joined(list: &Value) -> String {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect::<Vec<_>>().join(",")
}

pub(crate) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}
