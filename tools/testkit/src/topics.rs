//! Manifests of KafkaSinks and KafkaSources, on the topics of a [`Kcat`].

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use switchyard_conformance::{Context, Resource};

use crate::process::Kcat;

pub const SINKS: &str = "eventing.knative.dev/v1alpha1";
pub const SOURCES: &str = "sources.knative.dev/v1";

/// A sink for the topic of the same name, which must exist.
pub fn sink(cx: &Context, kcat: &Kcat, name: &str) -> Resource {
    cx.object(SINKS, "KafkaSink", name)
        .spec("bootstrapServers", json!([kcat.kafka.bootstrap]))
        .spec("topic", json!(kcat.topic(name)))
}

/// A sink that creates the topic of the same name.
pub fn creating_sink(cx: &Context, kcat: &Kcat, name: &str, partitions: u32) -> Resource {
    sink(cx, kcat, name)
        .spec("numPartitions", json!(partitions))
        .spec("replicationFactor", json!(1))
}

/// A source that reads a topic from its start.
pub fn source(cx: &Context, kcat: &Kcat, name: &str, topic: &str, destination: Value) -> Resource {
    cx.object(SOURCES, "KafkaSource", name)
        .spec("bootstrapServers", json!([kcat.kafka.bootstrap]))
        .spec("topics", json!([topic]))
        .spec("consumerGroup", json!(kcat.topic(name)))
        .spec("initialOffset", json!("earliest"))
        .spec("sink", destination)
}

/// The destination that is this resource.
pub fn to(resource: &Resource) -> Value {
    json!({ "ref": resource.reference() })
}

/// A Trigger on the Broker `default`, named after its sink.
pub fn trigger_to(cx: &Context, sink: &Resource) -> Resource {
    cx.object("eventing.knative.dev/v1", "Trigger", sink.name())
        .spec("broker", json!("default"))
        .spec("subscriber", to(sink))
}

pub async fn all_ready(cx: &Context, resources: &[Resource]) -> Result<()> {
    try_join_all(resources.iter().map(|resource| cx.apply(resource))).await?;
    for resource in resources {
        cx.target.wait_ready(resource).await?;
    }
    Ok(())
}
