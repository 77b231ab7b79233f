//! What matters here of each reconciled object, parsed once for each change.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use switchyard_model::Uid;
use switchyard_resources::{Conditions, DeliveryStatus, ObjectMeta};

use crate::key::Key;
use crate::store::kubernetes::cache::Owner;
use crate::store::kubernetes::cluster::Cluster;

/// Those that this installation serves and that are not being deleted.
pub(super) type Objects = BTreeMap<Key, Arc<Seen>>;

#[derive(Deserialize)]
pub(super) struct Seen {
    /// The JSON of its body and of its status.
    #[serde(skip)]
    parts: [Bytes; 2],
    pub(super) metadata: ObjectMeta,
    /// What its route is keyed by.
    #[serde(skip)]
    pub(super) id: Uid,
    /// As the API server has it.
    #[serde(skip)]
    pub(super) status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub(super) conditions: Conditions,
    pub(super) delivery: Option<DeliveryStatus>,
}

impl Seen {
    fn parse(id: Uid, parts: [Bytes; 2]) -> Option<Self> {
        let body = serde_json::from_slice(&parts[0]).ok()?;
        let status = serde_json::from_slice(&parts[1]).unwrap_or_default();
        Some(Self { parts, id, status, ..body })
    }

    /// Goes by address: the cache replaces bytes that change, and these are kept alive.
    fn is_of(&self, parts: &[Bytes; 2]) -> bool {
        self.parts.iter().zip(parts).all(|(own, other)| own.as_ptr() == other.as_ptr())
    }
}

pub(super) async fn scan(cluster: &Cluster, earlier: &Objects) -> Objects {
    let mut objects = Objects::new();
    for (key, id, parts) in served(cluster) {
        let seen = earlier.get(&key).filter(|seen| seen.is_of(&parts)).cloned();
        objects.extend(seen.or_else(|| Seen::parse(id, parts).map(Arc::new)).map(|it| (key, it)));
        tokio::task::consume_budget().await;
    }
    objects
}

fn served(cluster: &Cluster) -> Vec<(Key, Uid, [Bytes; 2])> {
    let cache = cluster.cache.lock();
    let objects = cache.entries.values().map(|entry| &entry.object);
    let served = objects.filter(|object| !object.deleting && cache.owner(object) != Owner::Other);
    served.map(|it| (it.key.clone(), it.id.clone(), [it.body.clone(), it.status.clone()])).collect()
}
