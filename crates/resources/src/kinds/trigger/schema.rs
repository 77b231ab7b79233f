//! The Trigger's fields and its CRD. The API server drops unknown fields and nulls without a word, which
//! would widen a filter, so the schema keeps both there for the controller to report.

use std::borrow::Cow;

use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use crate::crd::{Definition, Schema, column, columns, condition_column, wide};
use crate::shape::Shape::{Closed, Filters, Text, TextMap};
use crate::shape::filters::{DIALECTS, operand_of};
use crate::shape::{DELIVERY, DESTINATION, LOCAL_REFERENCE, Shape};
use crate::{DELIVERING, DeliveryStatus, Filter, MAX_FILTERS, TriggerSpec, TriggerStatus};

pub(super) const SPEC: Shape = Closed(&[
    ("broker", Text),
    ("filter", Closed(&[("attributes", TextMap), ("selector", Closed(LOCAL_REFERENCE))])),
    ("subscriber", DESTINATION),
    ("delivery", DELIVERY),
    ("filters", Filters),
    ("brokerRef", Closed(LOCAL_REFERENCE)),
]);

pub(super) fn definition() -> Definition {
    let mut spec = Schema::of::<TriggerSpec>();
    spec.require("", &["subscriber"]);
    spec.keep_unknown("");
    spec.rule(
        "",
        "(has(self.broker) && size(self.broker) > 0) != has(self.brokerRef)",
        "needs exactly one of `broker` and `brokerRef`",
    );
    spec.require("brokerRef", &["name"]);
    spec.immutable("broker", "Trigger");
    spec.immutable("brokerRef", "Trigger");
    spec.destination("subscriber");
    spec.delivery();
    spec.keep_unknown("filter");
    spec.at("filter")["default"] = json!({});
    spec.at("filter.attributes")["additionalProperties"]["nullable"] = json!(true);
    spec.reference("filter.selector");
    spec.at("filters")["maxItems"] = json!(MAX_FILTERS);

    let mut status = Schema::open_status_of::<TriggerStatus>();
    *status.at("delivery") = Schema::of::<DeliveryStatus>().0;

    Definition {
        description: "Delivers those events of a Broker that pass a filter to a subscriber.",
        ducks: &[],
        spec,
        status,
        scale: None,
        columns: columns(
            &[
                column("Broker", "string", ".spec.broker"),
                column("Subscriber_URI", "string", ".status.subscriberUri"),
            ],
            &[
                wide(condition_column("Delivering", DELIVERING, "status")),
                wide(column("Backlog", "integer", ".status.delivery.backlog")),
            ],
        ),
    }
}

impl JsonSchema for Filter {
    fn schema_name() -> Cow<'static, str> {
        "Filter".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> schemars::Schema {
        let dialects: Map<_, _> = DIALECTS.iter().map(|&it| (it.into(), operand(it))).collect();
        json_schema!({
            "description": "One filter, in one dialect.",
            "type": "object",
            "maxProperties": 1,
            "properties": dialects,
            "x-kubernetes-preserve-unknown-fields": true,
        })
    }
}

fn operand(dialect: &str) -> Value {
    // A structural schema cannot refer to itself.
    let nested = json!({
        "type": "object",
        "maxProperties": 1,
        "x-kubernetes-preserve-unknown-fields": true,
    });
    let mut schema = match operand_of(dialect) {
        Some(Shape::Filters) => json!({"type": "array", "items": nested}),
        Some(Shape::Filter) => nested,
        Some(Shape::TextMap) => {
            json!({"type": "object", "additionalProperties": {"type": "string", "nullable": true}})
        }
        _ => json!({"type": "string"}),
    };
    schema["nullable"] = json!(true);
    schema
}
