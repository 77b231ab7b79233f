//! Tying an installation's storage to the one store that holds its resources. Seen from any other,
//! all its Brokers would look deleted, and their routes and topics would go.

use switchyard_storage::ledger::LedgerWriter;
use switchyard_storage::{Result, Storage, StorageError};

/// Apart from the other ledgers, so that a controller that is refused fences no rightful leader.
const JOURNAL: &str = "cluster";
const KEY: &str = "v1/uid";
/// In place of a cluster's UID.
pub(crate) const STANDALONE: &str = "standalone";

/// `store` is empty for a cluster whose UID may not be read. Storage with no Brokers is anyone's.
pub(crate) async fn bind(storage: &dyn Storage, store: &str, has_brokers: bool) -> Result<()> {
    let mut ledger = LedgerWriter::take_over(storage.journal(JOURNAL).await?).await?;
    let bound = ledger.entries().get(KEY).map_or(STANDALONE.as_bytes(), |bound| bound);
    if bound == store.as_bytes() {
        return Ok(());
    }
    let other = match store {
        _ if bound == STANDALONE.as_bytes() => Some("a standalone server"),
        STANDALONE => Some("a Kubernetes cluster"),
        "" => Some("a Kubernetes cluster, and this account may not get kube-system to tell which"),
        _ if bound.is_empty() => None,
        _ => Some("another Kubernetes cluster"),
    };
    if let Some(other) = other.filter(|_| has_brokers) {
        return Err(StorageError::Invalid(format!(
            "the storage holds the Brokers of {other}; check --kubernetes and --kubeconfig, or \
             choose another --installation or --data-dir"
        )));
    }
    ledger.commit(vec![(KEY.into(), Some(store.to_owned().into()))]).await.map(drop)
}

#[cfg(test)]
mod tests {
    use switchyard_storage::embedded::EmbeddedStorage;

    use super::*;

    #[tokio::test]
    async fn storage_with_brokers_stays_with_whoever_made_them() {
        let folder = tempfile::tempdir().unwrap();
        let storage = EmbeddedStorage::open(folder.path()).await.unwrap();
        let refusal = async |cluster| bind(&storage, cluster, true).await.unwrap_err().to_string();
        bind(&storage, STANDALONE, true).await.unwrap();
        assert!(refusal("a").await.contains("a standalone server"));
        bind(&storage, "a", false).await.unwrap();
        bind(&storage, "a", true).await.unwrap();
        assert!(refusal("").await.contains("may not get kube-system"));
        assert!(refusal(STANDALONE).await.contains("a Kubernetes cluster"));
        assert!(refusal("b").await.contains("another Kubernetes cluster"));
        bind(&storage, "b", false).await.unwrap();
        assert!(refusal("a").await.contains("another Kubernetes cluster"));
    }
}
