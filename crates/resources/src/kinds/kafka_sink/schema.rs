//! The KafkaSink's fields and its CRD.

use serde_json::json;

use crate::crd::{Definition, Schema, column, columns};
use crate::shape::Shape;
use crate::shape::Shape::{Closed, Count, List, OneOf, Text};
use crate::{ContentMode, KafkaSinkSpec, KafkaSinkStatus, MAX_PARTITIONS, names};

pub(super) const SPEC: Shape = Closed(&[
    ("topic", Text),
    ("bootstrapServers", List(&Text)),
    ("numPartitions", Count),
    ("replicationFactor", Count),
    ("contentMode", OneOf(&["binary", "structured"])),
    ("auth", Closed(&[("secret", Closed(&[("ref", Closed(&[("name", Text)]))]))])),
]);

pub(super) fn definition() -> Definition {
    let mut spec = Schema::of::<KafkaSinkSpec>();
    spec.require("", &["topic", "bootstrapServers"]);
    spec.at("topic")["maxLength"] = json!(names::MAX_TOPIC);
    spec.at("topic")["pattern"] = json!("^[a-zA-Z0-9._-]+$");
    spec.bootstrap_servers();
    spec.range("numPartitions", 1, MAX_PARTITIONS);
    spec.range("replicationFactor", 1, i16::MAX.unsigned_abs().into());
    spec.at("contentMode")["default"] = json!(ContentMode::default());
    spec.require("auth.secret.ref", &["name"]);
    for field in ["topic", "numPartitions", "replicationFactor"] {
        spec.immutable(field, "KafkaSink");
    }

    Definition {
        description: "Writes the CloudEvents that it is sent to a Kafka topic.",
        ducks: &["addressable"],
        spec,
        status: Schema::open_status_of::<KafkaSinkStatus>(),
        scale: None,
        columns: columns(
            &[
                column("URL", "string", ".status.address.url"),
                column("Topic", "string", ".spec.topic"),
            ],
            &[],
        ),
    }
}
