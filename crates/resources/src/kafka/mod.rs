//! Knative's KafkaSink and KafkaSource.

mod net;
mod servers;
mod sink;
mod source;
mod source_settings;
mod template;

pub use net::{Net, Sasl, SecretKeyRef, SecretValue, Tls};
pub use servers::MAX_BOOTSTRAP_SERVERS;
pub use sink::{
    ContentMode, KafkaSink, KafkaSinkSettings, KafkaSinkSpec, KafkaSinkStatus, SinkAuth,
    TOPIC_OWNER, TOPIC_TEMPLATE,
};
pub use source::{
    CeAttributes, CeOverrides, InitialOffset, KafkaSource, KafkaSourceSpec, KafkaSourceStatus,
    MAX_CONSUMERS, MAX_SOURCE_TOPICS, SourceOrdering,
};
pub use source_settings::{EXTRACT, KafkaSourceSettings, KeyType};
pub use template::TopicTemplate;

pub const SINK_API_VERSION: &str = "eventing.knative.dev/v1alpha1";
pub const SOURCES_GROUP: &str = "sources.knative.dev";
pub const SOURCE_API_VERSION: &str = "sources.knative.dev/v1";
/// The same fields as [`SOURCE_API_VERSION`].
pub const SOURCE_BETA_API_VERSION: &str = "sources.knative.dev/v1beta1";

/// Sorted and without repeats. As in Knative, an entry may hold several names, joined by commas.
fn names_in(entries: &[String]) -> Vec<String> {
    let names = entries.iter().flat_map(|entry| entry.split(',')).map(str::trim);
    let names: std::collections::BTreeSet<_> = names.filter(|name| !name.is_empty()).collect();
    names.into_iter().map(str::to_owned).collect()
}
