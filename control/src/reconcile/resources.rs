//! What the reconcilers need of a resource store.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use switchyard_model::{Access, Missing, Placement, Uid};
use switchyard_resources::{FieldError, ObjectMeta, Reference};
use switchyard_storage::Result;
use tokio::sync::{Notify, watch};

use super::observability::{TELEMETRY_CONFIGS, TelemetryConfigs};
use super::trust::{Bundles, is_bundle};
use crate::key::{Key, prefix};
use crate::kubernetes::Accounts;

/// A store for the length of one term. Reads come from memory; an error ends the term.
#[async_trait]
pub(crate) trait Resources: Send + Sync + 'static {
    /// An object's JSON. Later changes to it are announced in [`Self::changes`].
    fn get(&self, key: &Key) -> Option<Bytes>;

    /// The object that a Broker or Trigger names, which is at `key`.
    fn referred(&self, _reference: &Reference, key: &Key) -> Found {
        Ok(self.get(key))
    }

    /// An object to reconcile, and what may be done with it. Changes to either are announced.
    fn standing(&self, key: &Key) -> (Standing, Option<Bytes>) {
        (Standing::Served { broker: None }, self.get(key))
    }

    /// Asked of an object that is not at `key`: `None` if it was deleted, and so can never return.
    /// One that has returned a moment ago still counts as missing.
    fn missing(&self, key: &Key, uid: &Uid) -> Option<Missing>;

    /// Has an object count as deleted, if it is missing with no time limit. Returns whether it did.
    fn give_up(&self, _key: &Key, _uid: &Uid) -> bool {
        false
    }

    /// The UID by which others own the object at `key`, if [`Self::get`] shows a former one.
    fn own_uid(&self, _key: &Key) -> Option<Uid> {
        None
    }

    /// Whether the Broker or Trigger at `key` is, or may have been, another controller's.
    fn is_foreign(&self, _key: &Key) -> bool {
        false
    }

    /// `None` where the installation signs its own tokens.
    fn accounts(&self) -> Option<Accounts> {
        None
    }

    fn keys(&self, prefix: &str) -> Vec<Key>;

    /// Known and announced as the trust bundles are.
    fn telemetry_configs(&self, namespace: &str) -> Option<TelemetryConfigs> {
        let data = |name| {
            let json = self.get(&Key::new("", "configmaps", namespace, name))?;
            let config_map: serde_json::Value = serde_json::from_slice(&json).ok()?;
            Some((name, config_map["data"].clone()))
        };
        Some(TELEMETRY_CONFIGS.into_iter().filter_map(data).collect())
    }

    /// `None` while they are not known. A change is announced as one of a ConfigMap there.
    fn trust_bundles(&self, namespace: &str) -> Option<Bundles> {
        let read =
            |key: Key| Some((key.name().into(), serde_json::from_slice(&self.get(&key)?).ok()?));
        let config_maps = self.keys(&prefix("", "configmaps", Some(namespace)));
        Some(config_maps.into_iter().filter_map(read).filter(|(_, it)| is_bundle(it)).collect())
    }

    /// Changes made by [`Self::write_statuses`] need not be announced.
    fn changes(&self) -> &ChangeFeed;

    /// Skips objects that are gone or have another UID.
    async fn write_statuses(&self, updates: Vec<StatusUpdate>) -> Result<()>;

    /// The claims that were stored when the term began, by the UID of their holder.
    fn inherited_claims(&self) -> Vec<(Uid, Claim)>;

    /// Durably stores or removes a Broker's claim, which must outlive the Broker.
    async fn set_claim(&self, broker: &str, claim: Option<&Claim>) -> Result<()>;

    /// Tells that a deleted Broker's logs are gone. Its claim stays for a second sweep.
    fn swept(&self, _broker: &Uid, _claim: &Claim) {}
}

/// An object's JSON if it exists, or why there is no telling.
pub(crate) type Found = std::result::Result<Option<Bytes>, String>;

pub(crate) enum Standing {
    /// To be reconciled; a Trigger only after its `broker`.
    Served {
        broker: Option<Key>,
    },
    /// Objects that it names are being read.
    Loading,
    Invalid(Vec<FieldError>),
    BrokerInvalid(Key),
    /// Of a class that this installation does not serve.
    Foreign,
}

pub(crate) struct StatusUpdate {
    pub(crate) key: Key,
    pub(crate) uid: Uid,
    pub(crate) status: Value,
}

/// What an object may have in storage. It is stored before any of that is made and removed after
/// all of it is gone, so a crash at any point leaves nothing that the next leader cannot find.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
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

impl Claim {
    pub(super) fn empty(holder: Holder, metadata: &ObjectMeta) -> Self {
        let (namespace, name) = (metadata.namespace.clone(), metadata.name.clone());
        Self { holder, namespace, name, ..Self::default() }
    }

    /// Where its holder is, or was.
    pub(crate) fn key(&self) -> Key {
        match self.holder {
            Holder::Broker => Key::broker(&self.namespace, &self.name),
            Holder::Sink => Key::kafka_sink(&self.namespace, &self.name),
            Holder::Source => Key::kafka_source(&self.namespace, &self.name),
        }
    }
}

/// The objects that have changed and await the reconcilers, each listed once.
#[derive(Default)]
pub(crate) struct ChangeFeed {
    changed: Mutex<BTreeSet<Key>>,
    wake: Notify,
    idle: watch::Sender<bool>,
}

impl ChangeFeed {
    pub(crate) fn announce(&self, keys: Vec<Key>) {
        if !keys.is_empty() {
            let mut changed = self.changed.lock();
            changed.extend(keys);
            self.idle.send_replace(false);
            self.wake.notify_one();
        }
    }

    /// Waits until everything announced has been reconciled, or tried once.
    pub(crate) async fn idle(&self) {
        let _ = self.idle.subscribe().wait_for(|idle| *idle).await;
    }

    pub(super) fn take(&self) -> BTreeSet<Key> {
        std::mem::take(&mut self.changed.lock())
    }

    pub(super) async fn announced(&self) {
        self.wake.notified().await;
    }

    pub(super) fn all_taken_are_done(&self) {
        let changed = self.changed.lock();
        self.idle.send_replace(changed.is_empty());
    }
}
