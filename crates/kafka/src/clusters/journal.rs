//! A journal that carries on when the home cluster's clients are replaced.

use std::ops::Range;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use switchyard_model::Offset;
use switchyard_storage::{Journal, Result, Storage};

use super::home::Home;
use crate::KafkaStorage;

pub(super) struct HomeJournal {
    home: Arc<Home>,
    name: String,
    /// The journal, and the clients that it was opened with.
    opened: Mutex<(Arc<dyn Journal>, Weak<KafkaStorage>)>,
}

impl HomeJournal {
    pub(super) async fn open(home: Arc<Home>, name: &str) -> Result<Self> {
        let storage = home.current();
        let opened = Mutex::new((storage.journal(name).await?, Arc::downgrade(&storage)));
        Ok(Self { home, name: name.to_owned(), opened })
    }

    async fn on(&self, storage: &Arc<KafkaStorage>) -> Result<Arc<dyn Journal>> {
        let (journal, clients) = self.opened.lock().clone();
        if clients.as_ptr() == Arc::as_ptr(storage) {
            return Ok(journal);
        }
        let journal = storage.journal(&self.name).await?;
        *self.opened.lock() = (journal.clone(), Arc::downgrade(storage));
        Ok(journal)
    }
}

#[async_trait]
impl Journal for HomeJournal {
    async fn append(&self, entries: Vec<Bytes>) -> Result<Offset> {
        let storage = self.home.current();
        self.on(&storage).await?.append(entries).await
    }

    async fn read_from(&self, offset: Offset) -> Result<Vec<(Offset, Bytes)>> {
        let read = |storage| async move { self.on(&storage).await?.read_from(offset).await };
        self.home.until_done(read).await
    }

    async fn bounds(&self) -> Result<Range<Offset>> {
        let storage = self.home.current();
        self.on(&storage).await?.bounds().await
    }

    async fn truncate(&self, offset: Offset) -> Result<()> {
        let storage = self.home.current();
        self.on(&storage).await?.truncate(offset).await
    }
}
