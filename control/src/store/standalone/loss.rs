//! Resources that the ledger has lost. They come back from a node's copy where there is one, and
//! are never taken for deleted.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use switchyard_model::{RoutingTable, Uid};
use switchyard_storage::Result;
use switchyard_storage::ledger::{Change, LedgerWriter};

use super::Store;
use super::entry::{Entry, OBJECTS, PRUNED};
use super::pruned::Pruned;
use super::state::State;
use crate::key::text;
use crate::kinds::routed_objects;
use crate::shared::row::RoutedObject;

impl Store {
    /// `known` is this node's last commit from before it took over.
    pub(super) async fn restore(&self, ledger: &mut LedgerWriter, known: u64) -> Result<()> {
        let Some(cause) = ledger.loss(known) else { return Ok(()) };
        tracing::error!(
            cause,
            "resources are lost from storage; restoring those that this node has"
        );
        let mut entries: BTreeMap<String, Bytes> = ledger.entries().clone();
        let number = {
            let state = self.read();
            if state.commit >= ledger.number() {
                entries.retain(|key, _| !key.starts_with(OBJECTS) && !key.starts_with(PRUNED));
                entries.extend(state.entries());
            }
            ledger.number_after_loss(state.commit)
        };
        ledger.restore(number, entries).await
    }
}

/// Changes that keep the logs and cursors of routes whose objects are gone with no deletion.
pub(super) fn keep_lost(state: &State, table: &RoutingTable) -> Vec<Change> {
    let deleted: HashSet<&Uid> = state.deletions.iter().collect();
    let keep = |RoutedObject { key, uid, broker, paused, .. }| {
        let lost = Pruned::lost(uid, broker, paused);
        if deleted.contains(&lost.uid)
            || state.pruned.get(&key).is_some_and(|it| it.uid == lost.uid)
        {
            return None;
        }
        let (prefix, entry) = match state.get(&key) {
            None => (PRUNED, Entry::new(&lost, false)),
            // A namesake from before the lost commits takes its place.
            Some(stored) => {
                let mut object = stored.value();
                if text(&object, "/metadata/uid") == &*lost.uid || !lost.suits(&object) {
                    return None;
                }
                object["metadata"]["uid"] = (*lost.uid).into();
                (OBJECTS, Entry::new(&object, stored.is_from_manifest()))
            }
        };
        tracing::error!(
            namespace = key.namespace(),
            "{key} is lost from the stored resources; apply it again, or delete it"
        );
        Some((format!("{prefix}{}", key.as_str()), Some(entry.bytes())))
    };
    routed_objects(table).filter_map(keep).collect()
}
