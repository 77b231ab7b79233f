//! What is remembered of a pruned object. A file may be empty or cut short by accident, so for a
//! while the object's name stays tied to its UID, and with that to its log or cursor.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchyard_model::{Seconds, Uid};
use switchyard_resources::PAUSED;

use crate::key::{Key, text};
use crate::kinds::row;
use crate::shared::row::Ownership;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pruned {
    pub(super) uid: Uid,
    pub(super) until: Seconds,
    /// A Trigger's. Its cursor means nothing in another Broker's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    broker: Option<Key>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) paused: Option<String>,
}

impl Pruned {
    /// `None` for a kind that has nothing in storage.
    pub(super) fn of(key: &Key, object: &Value, until: Seconds) -> Option<Self> {
        let row = row(key.kind()?);
        row.routes.is_some().then(|| Self {
            uid: text(object, "/metadata/uid").into(),
            until,
            broker: (row.ownership == Ownership::Broker).then(|| Key::broker_of(object)),
            paused: pause_of(object).map(Into::into),
        })
    }

    /// For an object that storage has lost. It is kept until it returns or is deleted.
    pub(super) fn lost(uid: Uid, broker: Option<Key>, paused: bool) -> Self {
        Self { uid, until: Seconds::MAX, broker, paused: paused.then(|| "true".into()) }
    }

    /// Whether a new object of the same name can take its place.
    pub(super) fn suits(&self, object: &Value) -> bool {
        self.broker.as_ref().is_none_or(|broker| *broker == Key::broker_of(object))
    }

    /// The answer to its deletion.
    pub(super) fn shown(&self, key: &Key) -> Value {
        json!({"metadata": {"namespace": key.namespace(), "name": key.name(), "uid": self.uid}})
    }
}

pub(super) fn pause_of(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][PAUSED].as_str()
}
