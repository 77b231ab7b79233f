//! The record of what an object has in storage, which outlives the object.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use switchyard_model::{Access, Placement};
use switchyard_resources::{Kind, ObjectMeta};

use crate::key::Key;

/// What an object may have in storage. It is stored before any of that is made and removed after
/// all of it is gone, so a crash at any point leaves nothing that the next leader cannot find.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StorageClaim {
    #[serde(default)]
    pub(crate) holder: Holder,
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// Deleted with the Broker.
    pub(crate) logs: Vec<String>,
    /// Someone else's topic, of which only the checkpoints are the Broker's.
    pub(crate) external: Option<String>,
    /// Where a Broker's logs are, with the credentials, since its Secret may go before it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cluster: Option<Arc<Placement>>,
    /// The topic that a sink made. Unlike a log it is claimed afterwards, as it may be another's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) topic: Option<MadeTopic>,
    /// Its holder was deleted. The lack of a route does not tell, since routes can be lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) deleted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Holder {
    #[default]
    Broker,
    Sink,
    Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MadeTopic {
    /// The last that worked.
    pub(crate) access: Access,
    pub(crate) name: String,
    pub(crate) id: String,
}

impl StorageClaim {
    pub(crate) fn empty(holder: Holder, metadata: &ObjectMeta) -> Self {
        let (namespace, name) = (metadata.namespace.clone(), metadata.name.clone());
        Self { holder, namespace, name, ..Self::default() }
    }

    /// Where its holder is, or was.
    pub(crate) fn key(&self) -> Key {
        match self.holder {
            Holder::Broker => Key::broker(&self.namespace, &self.name),
            Holder::Sink => Key::of_kind(Kind::KafkaSink, &self.namespace, &self.name),
            Holder::Source => Key::of_kind(Kind::KafkaSource, &self.namespace, &self.name),
        }
    }
}
