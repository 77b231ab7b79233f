//! The PingSource's fields and its CRD.

use serde_json::json;

use super::{EVERY_MINUTE, PingSourceSpec, PingSourceStatus};
use crate::crd::{Definition, Schema, column, columns};
use crate::shape::Shape::{Closed, Text, TextMap};
use crate::shape::{DESTINATION, Shape};

pub(super) const SPEC: Shape = Closed(&[
    ("schedule", Text),
    ("timezone", Text),
    ("contentType", Text),
    ("data", Text),
    ("dataBase64", Text),
    ("sink", DESTINATION),
    ("ceOverrides", Closed(&[("extensions", TextMap)])),
]);

pub(super) fn definition() -> Definition {
    let mut spec = Schema::of::<PingSourceSpec>();
    // A misspelt `timezone` would be dropped, and move every tick. The controller reports it.
    spec.keep_unknown("");
    spec.require("", &["sink"]);
    spec.destination("sink");
    spec.at("schedule")["default"] = json!(EVERY_MINUTE);

    let mut status = Schema::status_of::<PingSourceStatus>();
    // Knative's controller writes fields of its own.
    status.keep_unknown("");

    Definition {
        description: "Sends a CloudEvent to a destination at each tick of a cron schedule.",
        ducks: &["source"],
        spec,
        status,
        scale: None,
        columns: columns(
            &[
                column("Sink", "string", ".status.sinkUri"),
                column("Schedule", "string", ".spec.schedule"),
            ],
            &[],
        ),
    }
}
