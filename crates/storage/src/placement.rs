//! Which Kafka cluster holds a log, when that is not simply the installation's.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::kafka::Access;
use crate::{Result, StorageError};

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

/// `None` is the installation's own connection.
pub(crate) type Place = Option<Arc<Placement>>;

/// Where each log is. The routing table fills it, and a back end reads it.
#[derive(Clone, Default)]
pub struct Placements(Arc<RwLock<HashMap<String, Place>>>);

impl Placements {
    /// Takes every log, and its placement if it has one.
    pub fn replace<'a>(&self, logs: impl Iterator<Item = (&'a str, Option<&'a Arc<Placement>>)>) {
        let unusual = logs.filter(|(log, place)| place.is_some() || log.contains(QUALIFIER));
        let places = unusual.map(|(log, place)| (log.to_owned(), place.cloned())).collect();
        *self.0.write() = places;
    }

    /// A qualified log that has lost its placement must not turn up on the installation's cluster.
    pub(crate) fn of(&self, log: &str) -> Result<Place> {
        match self.0.read().get(log) {
            Some(place) => Ok(place.clone()),
            None if log.contains(QUALIFIER) => Err(StorageError::NoSuchLog(topic_of(log).into())),
            None => Ok(None),
        }
    }

    pub(crate) fn uses(&self, access: &Access) -> bool {
        self.0.read().values().flatten().any(|placement| placement.access == *access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_name_falls_back_to_the_installations_cluster() {
        let access = Access { bootstrap: vec!["far:1".into()], credentials: Default::default() };
        let far = Arc::new(Placement { access, secret: None });
        let placements = Placements::default();
        placements.replace([("t@1", Some(&far)), ("t@2", None), ("u", Some(&far))].into_iter());
        for (log, place) in [("t@1", Some(&far)), ("t@2", None), ("u", Some(&far)), ("t", None)] {
            assert_eq!(placements.of(log), Ok(place.cloned()), "{log}");
        }
        assert_eq!(placements.of("t@3"), Err(StorageError::NoSuchLog("t".into())));
    }
}
