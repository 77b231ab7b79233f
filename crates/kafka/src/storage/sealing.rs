//! Sealing the journals that hold credentials, since any Kafka client may be able to read them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use switchyard_auth::sealing::{self, KeyId, OpenError, SealingKey};
use switchyard_model::Offset;
use switchyard_storage::{Journal, Result, Storage, StorageError};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// Every installation has this one, and it is sealed whenever any is.
const REVISIONS: &str = "revisions";
/// The others hold only names and numbers.
const SEALED_JOURNALS: [&str; 3] = [REVISIONS, "resources", "claims"];
const TRUNCATION_RETRY: Duration = Duration::from_secs(60);

/// A process's keys. The default has none, and so reads and writes only in clear.
#[derive(Clone, Default)]
pub struct Sealing {
    /// The first seals.
    keys: Arc<[SealingKey]>,
    stage: watch::Sender<Stage>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// Some replica may not be able to read a sealed entry.
    #[default]
    HeldBack,
    Allowed,
    /// A sealed entry has been read, so there is no way back.
    Begun,
}

impl Sealing {
    /// It opens what the keys have sealed, and writes in clear until [`Self::allow`].
    pub fn new(keys: Vec<SealingKey>) -> Self {
        Self { keys: keys.into(), stage: watch::Sender::default() }
    }

    /// Says whether every replica can read sealed entries.
    pub fn allow(&self, allowed: bool) {
        self.enter(if allowed { Stage::Allowed } else { Stage::HeldBack });
    }

    fn enter(&self, next: Stage) {
        self.stage.send_if_modified(|stage| {
            *stage != Stage::Begun && std::mem::replace(stage, next) != next
        });
    }

    /// The key that seals what is written now.
    fn key_in_use(&self) -> Option<&SealingKey> {
        self.keys.first().filter(|_| *self.stage.borrow() != Stage::HeldBack)
    }

    /// Fails with [`StorageError::MissingKey`] if `storage` is sealed with a key that it lacks.
    pub async fn check(storage: &dyn Storage) -> Result<()> {
        let journal = storage.journal(REVISIONS).await?;
        let stored = journal.bounds().await?;
        if !stored.is_empty() {
            journal.read_from(stored.start).await?;
        }
        Ok(())
    }

    pub(crate) fn cover(&self, journal: Arc<dyn Journal>, name: &str) -> Arc<dyn Journal> {
        let Some(name) = SEALED_JOURNALS.into_iter().find(|it| *it == name) else { return journal };
        let (sealing, last_outdated) = (self.clone(), watch::Sender::default());
        let next_truncation = Mutex::new(Instant::now());
        Arc::new(SealedJournal { inner: journal, name, sealing, last_outdated, next_truncation })
    }
}

struct SealedJournal {
    inner: Arc<dyn Journal>,
    name: &'static str,
    sealing: Sealing,
    /// The last entry read, and not truncated since, that the first key has not sealed.
    last_outdated: watch::Sender<Option<Offset>>,
    /// Spaces out the tries where Kafka refuses to truncate.
    next_truncation: Mutex<Instant>,
}

impl SealedJournal {
    fn open(&self, offset: Offset, stored: Bytes) -> Result<Bytes> {
        let keys = &self.sealing.keys;
        let (entry, key) = if sealing::is_sealed(&stored) {
            match sealing::open(keys, self.name, &stored) {
                Ok((entry, key)) => (entry.into(), Some(key)),
                Err(OpenError::UnknownKey(key)) => return Err(self.missing(key)),
                // No entry is empty, so the ledger reports it as it does any other damage.
                Err(OpenError::Altered) => return Ok(Bytes::new()),
            }
        } else {
            (stored, None)
        };
        if key.is_some() {
            self.sealing.enter(Stage::Begun);
        }
        if key != keys.first().map(SealingKey::id) {
            self.last_outdated.send_modify(|last| *last = (*last).max(Some(offset)));
        }
        Ok(entry)
    }

    fn missing(&self, key: KeyId) -> StorageError {
        let held = Vec::from_iter(self.sealing.keys.iter().map(|it| it.id().to_string()));
        let held = if held.is_empty() { "none".into() } else { held.join(", ") };
        StorageError::MissingKey(format!(
            "the {} are sealed with the key {key}, and this process has {held}; give it that key \
             with --sealing-key, or in Kubernetes restore the Secret INSTALLATION-sealing-key",
            self.name
        ))
    }
}

#[async_trait]
impl Journal for SealedJournal {
    async fn append(&self, mut entries: Vec<Bytes>) -> Result<Offset> {
        if let Some(key) = self.sealing.key_in_use() {
            for entry in &mut entries {
                let sealed = key.seal(self.name, entry);
                *entry = sealed.map_err(|why| StorageError::Unavailable(why.to_string()))?.into();
            }
        }
        self.inner.append(entries).await
    }

    async fn read_from(&self, offset: Offset) -> Result<Vec<(Offset, Bytes)>> {
        let stored = self.inner.read_from(offset).await?.into_iter();
        stored.map(|(offset, entry)| Ok((offset, self.open(offset, entry)?))).collect()
    }

    async fn bounds(&self) -> Result<Range<Offset>> {
        self.inner.bounds().await
    }

    async fn truncate(&self, offset: Offset) -> Result<()> {
        if let Err(error) = self.inner.truncate(offset).await {
            *self.next_truncation.lock() = Instant::now() + TRUNCATION_RETRY;
            return Err(error);
        }
        if self.last_outdated.send_if_modified(|last| last.take_if(|it| *it < offset).is_some())
            && let Some(key) = self.sealing.key_in_use()
        {
            tracing::info!("the {} are now sealed with the key {} alone", self.name, key.id());
        }
        Ok(())
    }

    fn lacks_sealing_key(&self) -> bool {
        self.sealing.keys.is_empty()
    }

    async fn needs_resealing(&self) {
        drop(self.last_outdated.subscribe().wait_for(Option::is_some).await);
        drop(self.sealing.stage.subscribe().wait_for(|stage| *stage != Stage::HeldBack).await);
        let next_truncation = *self.next_truncation.lock();
        sleep_until(next_truncation).await;
    }
}
