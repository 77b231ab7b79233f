//! What the data plane knows of a PingSource. It is stored in revisions, as JSON: add fields with
//! defaults, and never rename one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Delivery, LogSpec, Seconds, Shared, Uid};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PingRoute {
    pub uid: Uid,
    pub namespace: String,
    pub name: String,
    pub schedule: String,
    pub timezone: String,
    /// When it got this schedule. Earlier times are not ticks.
    pub since: Seconds,
    /// All but `id` and `time`.
    pub attributes: BTreeMap<String, String>,
    /// In base64.
    pub data: Shared<str>,
    /// `None` while the source cannot deliver; its ticks then wait.
    pub delivery: Option<Delivery>,
    /// Set if the sink is one of our Brokers in the same namespace.
    pub broker: Option<Uid>,
    /// The same for all PingSources. Its owner sends the ticks, and it holds no records.
    pub log: LogSpec,
}
