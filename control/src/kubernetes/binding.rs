//! Tying an installation's storage to one cluster. Seen from any other, all its Brokers would look
//! deleted, and their topics would go.

use kube::Client;
use switchyard_storage::ledger::LedgerWriter;
use switchyard_storage::{Result, Storage, StorageError};

use super::calls;

/// Apart from the other ledgers, so that a controller that is refused fences no rightful leader.
const JOURNAL: &str = "cluster";
const KEY: &str = "v1/uid";
/// Its UID is the nearest thing that a cluster has to an identity.
const LANDMARK: &str = "/api/v1/namespaces/kube-system";

/// Empty if this account may not know.
pub(super) async fn identity(client: &Client) -> Result<String> {
    match calls::get(client, LANDMARK).await {
        Ok(namespace) => Ok(namespace.map(|it| it.metadata.uid).unwrap_or_default()),
        Err(error) if error.is_refusal() => {
            tracing::warn!(%error, "cannot check that the stored Brokers are this cluster's");
            Ok(String::new())
        }
        Err(error) => Err(StorageError::Unavailable(format!("the API server: {error}"))),
    }
}

/// Storage that has no Brokers is anyone's.
pub(super) async fn bind(storage: &dyn Storage, cluster: &str, has_brokers: bool) -> Result<()> {
    let mut ledger = LedgerWriter::take_over(storage.journal(JOURNAL).await?).await?;
    let other = match ledger.entries().get(KEY) {
        Some(bound) if bound == cluster || cluster.is_empty() => return Ok(()),
        Some(bound) if bound.is_empty() => None,
        Some(_) => Some("another Kubernetes cluster"),
        None => Some("a standalone server"),
    };
    if let Some(other) = other.filter(|_| has_brokers) {
        return Err(StorageError::Invalid(format!(
            "the storage holds the Brokers of {other}; check --kubeconfig, or choose another \
             --installation or --data-dir"
        )));
    }
    ledger.commit(vec![(KEY.into(), Some(cluster.to_owned().into()))]).await.map(drop)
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
        assert!(refusal("a").await.contains("a standalone server"));
        bind(&storage, "a", false).await.unwrap();
        bind(&storage, "a", true).await.unwrap();
        bind(&storage, "", true).await.unwrap();
        assert!(refusal("b").await.contains("another Kubernetes cluster"));
        bind(&storage, "b", false).await.unwrap();
        assert!(refusal("a").await.contains("another Kubernetes cluster"));
    }
}
