//! What the data plane knows of a KafkaSource. It is stored in revisions, as JSON: add fields with
//! defaults, and never rename one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
pub use switchyard_resources::KeyType;

use crate::{Access, Delivery, LogSpec, Uid};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRoute {
    pub uid: Uid,
    pub namespace: String,
    pub name: String,
    pub access: Access,
    pub topics: Vec<String>,
    /// The ID that each topic had when the controller last saw them all.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub topic_ids: BTreeMap<String, String>,
    pub group: String,
    /// `spec.initialOffset`. The controller has fixed the offsets by it before the source delivers.
    pub earliest: bool,
    pub consumers: u32,
    pub key_type: KeyType,
    /// `spec.ceOverrides.extensions`.
    pub overrides: BTreeMap<String, String>,
    /// CEL expressions, by the attribute that each gives.
    pub extract: BTreeMap<String, String>,
    /// Whether records are Influx line protocol rather than JSON.
    pub influx: bool,
    /// `None` while the source cannot deliver; its records then wait in their topics.
    pub delivery: Option<Delivery>,
    /// Set if the sink is one of our Brokers in the same namespace.
    pub broker: Option<Uid>,
    /// The dead-letter store, which the dispatcher makes on first use.
    pub dead_letters: LogSpec,
}
