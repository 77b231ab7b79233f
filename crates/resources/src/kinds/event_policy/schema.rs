//! The EventPolicy's fields and its CRD. Dropping a misspelt field would widen what a policy allows or
//! covers, so the schema keeps it for the controller to report.

use serde_json::json;

use crate::crd::{Definition, Schema, column, columns, wide};
use crate::shape::Shape::{Closed, Filters, List, OneOf, Text, TextMap};
use crate::shape::{LOCAL_REFERENCE, Shape};
use crate::{
    EventPolicySpec, EventPolicyStatus, MAX_FILTERS, MAX_POLICY_ENTRIES, MAX_SUBJECT_BYTES,
    PolicySender, PolicyTarget,
};

const LABEL_TEST: Shape = Closed(&[
    ("key", Text),
    ("operator", OneOf(&["In", "NotIn", "Exists", "DoesNotExist"])),
    ("values", List(&Text)),
]);

const LABEL_SELECTOR: Shape = Closed(&[
    ("apiVersion", Text),
    ("kind", Text),
    ("matchLabels", TextMap),
    ("matchExpressions", List(&LABEL_TEST)),
]);

pub(super) const POLICY_TARGETS: Shape = List(&Closed(&[
    ("ref", Closed(&[("apiVersion", Text), ("kind", Text), ("name", Text)])),
    ("selector", LABEL_SELECTOR),
]));

pub(super) const SPEC: Shape = Closed(&[
    ("to", POLICY_TARGETS),
    ("from", List(&Closed(&[("ref", Closed(LOCAL_REFERENCE)), ("sub", Text)]))),
    ("filters", Filters),
]);

pub(super) fn definition() -> Definition {
    let mut spec = Schema::of::<EventPolicySpec>();
    spec.keep_unknown("");
    spec.at("")["default"] = json!({});
    spec.at("filters")["maxItems"] = json!(MAX_FILTERS);
    for (list, item) in [("to", target()), ("from", sender())] {
        spec.at(list)["items"] = item.0;
        spec.at(list)["maxItems"] = json!(MAX_POLICY_ENTRIES);
    }
    Definition {
        description: "Says who may send which events to the Brokers and sinks of its namespace.",
        ducks: &[],
        spec,
        status: Schema::status_of::<EventPolicyStatus>(),
        scale: None,
        columns: columns(&[], &[wide(column("From", "string", ".status.from"))]),
    }
}

fn target() -> Schema {
    let mut target = Schema::of::<PolicyTarget>();
    target.reference("ref");
    target.require("selector", &["apiVersion", "kind"]);
    for path in ["ref", "selector"] {
        target.keep_unknown(path);
    }
    target.at("selector.matchLabels")["additionalProperties"]["nullable"] = json!(true);
    let rule = "has(self.ref) != has(self.selector)";
    target.rule("", rule, "needs exactly one of `ref` and `selector`");
    target
}

fn sender() -> Schema {
    let mut sender = Schema::of::<PolicySender>();
    for path in ["", "ref"] {
        sender.keep_unknown(path);
    }
    sender.reference("ref");
    sender.at("sub")["minLength"] = json!(1);
    sender.at("sub")["maxLength"] = json!(MAX_SUBJECT_BYTES);
    sender.rule("sub", "self.matches('^[^*]*[*]?$')", "`*` may only come last");
    sender.rule("", "has(self.ref) != has(self.sub)", "needs exactly one of `ref` and `sub`");
    sender
}
