//! What the data plane knows of a Broker and a Trigger. These types are stored in revisions, as
//! JSON: add fields with defaults, and never rename one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use switchyard_storage::{LogSpec, Offset};

/// A resource's `metadata.uid`.
pub type Uid = Arc<str>;

/// The number of a stored change to the routing table. Numbers rise, with gaps; 0 precedes all.
pub type Revision = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerRoute {
    pub uid: Uid,
    pub namespace: String,
    pub name: String,
    pub log: String,
    pub incarnation: String,
    pub partitions: u32,
    /// Whether the log is someone else's, and so outlives the Broker.
    pub external: bool,
    /// The attribute that keys records.
    pub partition_by: String,
    /// How many events a reply chain may hold.
    pub max_hops: u32,
    /// The dead-letter store, which the dispatcher makes on first use.
    pub dead_letters: LogSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerRoute {
    pub uid: Uid,
    pub broker: Uid,
    pub namespace: String,
    pub name: String,
    /// Oldest first, and never empty. Each is in force from its offsets until the next one's.
    pub rules: Vec<RuleVersion>,
    /// `None` while the Trigger cannot deliver; it then keeps its backlog.
    pub delivery: Option<Delivery>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleVersion {
    /// The revision that added this version.
    pub revision: Revision,
    /// The first offset it applies to, by partition. A missing partition starts at its beginning.
    pub from: Vec<Offset>,
    pub rule: Rule,
}

impl RuleVersion {
    pub fn start(&self, partition: u32) -> Offset {
        self.from.get(partition as usize).copied().unwrap_or(0)
    }
}

/// Which events a Trigger selects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// `spec.filter.attributes`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

/// Where and how a Trigger delivers, with every default filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub subscriber: Endpoint,
    pub dead_letter_sink: Option<Endpoint>,
    pub retry: RetryPolicy,
    /// For each attempt.
    pub timeout: Duration,
    /// Structured mode rather than binary.
    pub structured: bool,
}

/// A resolved destination.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    /// PEM certificates to trust besides the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_certs: Option<String>,
    /// Whether this is one of our own Brokers, to which the hop count follows an event.
    #[serde(default)]
    pub own_broker: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryPolicy {
    /// Attempts after the first.
    pub retries: u32,
    /// Waits grow by `delay` each time rather than doubling.
    pub linear: bool,
    pub delay: Duration,
    /// The longest `Retry-After` honoured. `None` ignores the header.
    pub retry_after_max: Option<Duration>,
}
