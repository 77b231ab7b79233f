//! Tying an installation's storage to the one store that holds its resources. Seen from any other,
//! all its objects would be missing, and their senders would be turned away.

use switchyard_model::RoutingTable;
use switchyard_storage::ledger::LedgerWriter;
use switchyard_storage::{Result, Storage, StorageError};

/// Apart from the other ledgers, so that a controller that is refused fences no rightful leader.
pub(crate) const JOURNAL: &str = "cluster";
const KEY: &str = "v1/uid";
/// In place of a cluster's UID.
pub(crate) const STANDALONE: &str = "standalone";

/// `store` is empty for a cluster whose UID may not be read. Storage with no routes is anyone's.
/// A cluster may take that of the cluster `rebind_from`.
pub(crate) async fn bind(
    storage: &dyn Storage,
    table: &RoutingTable,
    store: &str,
    rebind_from: Option<&str>,
) -> Result<()> {
    let mut ledger = LedgerWriter::take_over(storage.journal(JOURNAL).await?).await?;
    if let Some(cause) = ledger.loss(0).filter(|_| !ledger.entries().contains_key(KEY)) {
        // Were this the wrong store, its objects would only be missing, and nothing is deleted.
        tracing::error!(cause, store, "the storage's binding is lost; binding it to this store");
        let entries = [(KEY.into(), store.to_owned().into())].into();
        return ledger.restore(ledger.number_after_loss(0), entries).await;
    }
    ledger.salvage(JOURNAL).await?;
    let bound = ledger.entries().get(KEY).map(|bound| String::from_utf8_lossy(bound).into_owned());
    let bound = bound.as_deref().unwrap_or(STANDALONE);
    if bound == store {
        return Ok(());
    }
    let other = match store {
        _ if bound == STANDALONE => Some("a standalone server".into()),
        STANDALONE => Some("a Kubernetes cluster".into()),
        "" => Some(
            "a Kubernetes cluster, and this account may not get kube-system to tell which".into(),
        ),
        _ if bound.is_empty() => None,
        _ if rebind_from == Some(bound) => {
            tracing::warn!(from = bound, to = store, "binding the storage to this cluster");
            None
        }
        _ => Some(format!(
            "another Kubernetes cluster (if this one replaces it, set --rebind-from {bound})"
        )),
    };
    if let Some(other) = other.filter(|_| !table.is_empty()) {
        return Err(StorageError::Invalid(format!(
            "the storage holds the Brokers of {other}; check --kubernetes and --kubeconfig, or \
             choose another --installation or --data-dir"
        )));
    }
    ledger.commit(vec![(KEY.into(), Some(store.to_owned().into()))]).await.map(drop)
}

#[cfg(test)]
mod tests {
    use switchyard_model::Change;
    use switchyard_storage::embedded::EmbeddedStorage;

    use super::*;

    #[tokio::test]
    async fn storage_with_brokers_stays_with_whoever_made_them() {
        let folder = tempfile::tempdir().unwrap();
        let storage = EmbeddedStorage::open(folder.path()).await.unwrap();
        let (unused, mut used) = (RoutingTable::default(), RoutingTable::default());
        used.apply(Change::PutBroker(Default::default()));
        let refusal =
            async |cluster| bind(&storage, &used, cluster, None).await.unwrap_err().to_string();
        bind(&storage, &used, STANDALONE, None).await.unwrap();
        assert!(refusal("a").await.contains("a standalone server"));
        bind(&storage, &unused, "a", None).await.unwrap();
        bind(&storage, &used, "a", None).await.unwrap();
        assert!(refusal("").await.contains("may not get kube-system"));
        assert!(refusal(STANDALONE).await.contains("a Kubernetes cluster"));
        assert!(refusal("b").await.contains("another Kubernetes cluster"));
        bind(&storage, &unused, "b", None).await.unwrap();
        assert!(refusal("a").await.contains("--rebind-from b"));

        assert!(bind(&storage, &used, "c", Some("a")).await.is_err());
        bind(&storage, &used, "c", Some("b")).await.unwrap();
        assert!(refusal("b").await.contains("another Kubernetes cluster"));
    }
}
