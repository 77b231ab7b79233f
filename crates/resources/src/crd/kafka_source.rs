//! The KafkaSource's definition. Its two versions have the same fields, so none is converted.

use serde_json::json;

use super::{Definition, Schema, column, columns};
use crate::{
    InitialOffset, KafkaSourceSpec, KafkaSourceStatus, MAX_CONSUMERS, MAX_SOURCE_TOPICS,
    SOURCE_API_VERSION, SOURCE_BETA_API_VERSION, SourceOrdering,
};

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

    let mut status = Schema::status_of::<KafkaSourceStatus>();
    // Knative's controller writes fields of its own.
    status.keep_unknown("");

    Definition {
        // The first is the one that Knative stores too.
        api_versions: &[SOURCE_BETA_API_VERSION, SOURCE_API_VERSION],
        kind: "KafkaSource",
        description: "Sends the records of Kafka topics to a destination, as CloudEvents.",
        ducks: &["source"],
        spec,
        status,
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
