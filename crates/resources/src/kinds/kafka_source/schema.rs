//! The KafkaSource's fields and its CRD. Its two versions have the same fields, so none is converted.

use serde_json::json;

use crate::crd::{Definition, Schema, column, columns};
use crate::shape::Shape::{Closed, Count, Flag, List, OneOf, Text, TextMap};
use crate::shape::{DELIVERY, DESTINATION, Shape};
use crate::{
    InitialOffset, KafkaSourceSpec, KafkaSourceStatus, MAX_CONSUMERS, MAX_SOURCE_TOPICS,
    SourceOrdering,
};

const SECRET_VALUE: Shape =
    Closed(&[("secretKeyRef", Closed(&[("name", Text), ("key", Text), ("optional", Flag)]))]);

const SASL: Shape = Closed(&[
    ("enable", Flag),
    ("user", SECRET_VALUE),
    ("password", SECRET_VALUE),
    ("type", SECRET_VALUE),
    ("tokenProvider", SECRET_VALUE),
    ("roleARN", SECRET_VALUE),
    ("awsRegion", SECRET_VALUE),
]);

const TLS: Shape = Closed(&[
    ("enable", Flag),
    ("cert", SECRET_VALUE),
    ("key", SECRET_VALUE),
    ("caCert", SECRET_VALUE),
]);

pub(super) const SPEC: Shape = Closed(&[
    ("topics", List(&Text)),
    ("bootstrapServers", List(&Text)),
    ("sink", DESTINATION),
    ("consumerGroup", Text),
    ("consumers", Count),
    ("initialOffset", OneOf(&["latest", "earliest"])),
    ("ordering", OneOf(&["ordered", "unordered"])),
    ("ceOverrides", Closed(&[("extensions", TextMap)])),
    ("delivery", DELIVERY),
    ("net", Closed(&[("sasl", SASL), ("tls", TLS)])),
]);

pub(super) fn definition() -> Definition {
    let mut spec = Schema::of::<KafkaSourceSpec>();
    spec.require("", &["topics", "bootstrapServers", "sink"]);
    spec.list_of("topics", MAX_SOURCE_TOPICS);
    spec.bootstrap_servers();
    spec.destination("sink");
    spec.delivery();
    spec.immutable("consumerGroup", "KafkaSource");
    spec.range("consumers", 0, MAX_CONSUMERS);
    spec.at("consumers")["default"] = json!(1);
    spec.at("initialOffset")["default"] = json!(InitialOffset::default());
    spec.at("ordering")["default"] = json!(SourceOrdering::default());

    Definition {
        description: "Sends the records of Kafka topics to a destination, as CloudEvents.",
        ducks: &["source"],
        spec,
        status: Schema::open_status_of::<KafkaSourceStatus>(),
        scale: Some(json!({
            "specReplicasPath": ".spec.consumers",
            "statusReplicasPath": ".status.consumers",
            "labelSelectorPath": ".status.selector",
        })),
        columns: columns(
            &[
                column("Topics", "string", ".spec.topics"),
                column("BootstrapServers", "string", ".spec.bootstrapServers"),
            ],
            &[],
        ),
    }
}
