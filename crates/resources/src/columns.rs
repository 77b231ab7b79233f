//! The columns in which objects are listed, by `switchyard get` and for kubectl.

use serde_json::Value;

pub use crate::cell::{Column, age};
use crate::cell::{URL, text};
use crate::{Kind, READY};

pub const NAMESPACE: Column = ("NAMESPACE", |object| text(object, "/metadata/namespace").into());
const NAME: Column = ("NAME", |object| text(object, "/metadata/name").into());
const AGE: Column = ("AGE", |object| age(text(object, "/metadata/creationTimestamp")));
const IS_READY: Column = ("READY", |object| ready(object, "/status"));
const REASON: Column = ("REASON", |object| ready(object, "/reason"));

/// The name comes first. For a kind that is not ours, `has` says whether a JSON pointer is in use.
pub fn of(api_version: &str, kind: &str, has: impl Fn(&str) -> bool) -> Vec<Column> {
    let (own, has_conditions) = match Kind::of(api_version, kind) {
        Some(kind) => (kind.row().columns, true),
        None if has("/status/address/url") => (&[URL][..], has("/status/conditions")),
        None => (&[][..], has("/status/conditions")),
    };
    let readiness: &[Column] = if has_conditions { &[IS_READY, REASON] } else { &[] };
    [&[NAME], own, &[AGE], readiness].concat()
}

fn ready(object: &Value, field: &str) -> String {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let ready = conditions.find(|each| each["type"] == READY);
    ready.map(|condition| text(condition, field)).unwrap_or_default().to_owned()
}
