//! A journal that carries on when the installation's clients are replaced.

use std::ops::Range;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use switchyard_model::Offset;
use switchyard_storage::{Journal, Result};

use super::installation::{InstallationClients, InstallationCluster};

pub(super) struct InstallationJournal {
    cluster: Arc<InstallationCluster>,
    name: String,
    /// The journal, and the clients that it was opened with.
    opened: Mutex<(Arc<dyn Journal>, Weak<InstallationClients>)>,
}

impl InstallationJournal {
    pub(super) async fn open(cluster: Arc<InstallationCluster>, name: &str) -> Result<Self> {
        let clients = cluster.current();
        let opened = Mutex::new((clients.journal(name).await?, Arc::downgrade(&clients)));
        Ok(Self { cluster, name: name.to_owned(), opened })
    }

    async fn on(&self, clients: &Arc<InstallationClients>) -> Result<Arc<dyn Journal>> {
        let (journal, opened_with) = self.opened.lock().clone();
        if opened_with.as_ptr() == Arc::as_ptr(clients) {
            return Ok(journal);
        }
        let journal = clients.journal(&self.name).await?;
        *self.opened.lock() = (journal.clone(), Arc::downgrade(clients));
        Ok(journal)
    }
}

#[async_trait]
impl Journal for InstallationJournal {
    async fn append(&self, entries: Vec<Bytes>) -> Result<Offset> {
        let clients = self.cluster.current();
        self.on(&clients).await?.append(entries).await
    }

    async fn read_from(&self, offset: Offset) -> Result<Vec<(Offset, Bytes)>> {
        let read = |clients| async move { self.on(&clients).await?.read_from(offset).await };
        self.cluster.until_done(read).await
    }

    async fn bounds(&self) -> Result<Range<Offset>> {
        let clients = self.cluster.current();
        self.on(&clients).await?.bounds().await
    }

    async fn truncate(&self, offset: Offset) -> Result<()> {
        let clients = self.cluster.current();
        self.on(&clients).await?.truncate(offset).await
    }
}
