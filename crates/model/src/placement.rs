//! Which Kafka cluster holds a log, when that is not simply the installation's.

use serde::{Deserialize, Serialize};

use crate::Access;

/// Parts a log's topic from what tells it from namesakes on other clusters. No topic has one.
const QUALIFIER: char = '@';

/// A cluster and credentials of a log's own. It is stored in revisions and claims, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Placement {
    pub access: Access,
    /// The namespace and name of the Secret that the credentials are from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<(String, String)>,
}

/// The name of a log that may share its topic's name with one on another cluster.
pub fn qualified_log(topic: &str, owner: &str) -> String {
    format!("{topic}{QUALIFIER}{owner}")
}

pub fn topic_of(log: &str) -> &str {
    log.split_once(QUALIFIER).map_or(log, |(topic, _)| topic)
}
