//! The EventPolicy's definition. Dropping a misspelt field would widen what a policy allows or
//! covers, so the schema keeps it for the controller to report.

use serde_json::json;

use super::{Definition, Schema, column, columns, wide};
use crate::{
    EventPolicySpec, EventPolicyStatus, MAX_FILTERS, MAX_POLICY_ENTRIES, MAX_SUBJECT_BYTES,
    POLICY_API_VERSION, PolicySender, PolicyTarget,
};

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
        api_versions: &[POLICY_API_VERSION],
        kind: "EventPolicy",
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
