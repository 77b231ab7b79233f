//! The one process that changes a ledger.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use switchyard_model::Offset;

use super::cursor::Cursor;
use super::entry::{self, Header, Kind, MAX_BYTES, entry_size};
use super::loss::Loss;
use super::{Change, LedgerReader};
use crate::{Journal, Result, StorageError};

/// A snapshot is due when the journal holds twice the map and this much more.
const SNAPSHOT_SLACK_BYTES: u64 = 256 * 1024;
/// Bounds what one append asks the journal to buffer.
const PARTS_PER_APPEND: usize = 8;

/// Holds the map and commits changes to it. After any error it is spent: take over again.
pub struct LedgerWriter {
    cursor: Cursor,
    epoch: Offset,
    number: u64,
    entries: BTreeMap<String, Bytes>,
    entry_bytes: usize,
    /// Set while a commit runs, so that a failed or cancelled one leaves it set.
    spent: bool,
    /// Why the map may lack commits. It must then be restored before anything is committed.
    loss: Option<String>,
}

impl LedgerWriter {
    /// Fences every earlier writer and loads the map, or what is left of it after a [`Self::loss`].
    pub async fn take_over(journal: Arc<dyn Journal>) -> Result<Self> {
        let epoch = journal.append(vec![entry::claim()]).await?;
        let mut reader = LedgerReader::new(journal);
        let (mut entries, mut number, mut loss) = (BTreeMap::new(), 0, None);
        while reader.position() <= epoch && loss.is_none() {
            let commit = match reader.next().await {
                Ok(Some(commit)) => commit,
                Ok(None) => continue,
                Err(StorageError::Lost(cause)) => {
                    loss = Some(cause);
                    continue;
                }
                Err(error) => return Err(error),
            };
            if commit.reset {
                entries.clear();
            }
            number = commit.number;
            apply(&mut entries, commit.changes);
        }
        if reader.epoch != epoch {
            return Err(StorageError::Fenced);
        }
        let (cursor, entry_bytes) = (reader.cursor, size_of_map(&entries));
        Ok(Self { cursor, epoch, number, entries, entry_bytes, spent: false, loss })
    }

    /// Why the map may lack commits, given that the caller had seen commit `known` before.
    pub fn loss(&self, known: u64) -> Option<String> {
        let ends_early = || format!("it ends at commit {}, and had reached {known}", self.number);
        self.loss.clone().or_else(|| (known > self.number).then(ends_early))
    }

    /// A number that no lost commit had. The clock is in it, since nobody may know the last.
    pub fn number_after_loss(&self, known: u64) -> u64 {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
        now.max(known.max(self.number).saturating_add(1))
    }

    /// Replaces the whole map, as one commit that every reader takes for a reset.
    pub async fn restore(&mut self, number: u64, entries: BTreeMap<String, Bytes>) -> Result<()> {
        if std::mem::replace(&mut self.spent, true) {
            return Err(StorageError::Fenced);
        }
        (self.number, self.entry_bytes, self.entries) = (number, size_of_map(&entries), entries);
        // Readers may still be marking the loss that this mends.
        self.loss.get_or_insert_default();
        self.snapshot().await?;
        (self.spent, self.loss) = (false, None);
        Ok(())
    }

    /// Goes on with what is left after a loss. For a ledger whose entries can be made again.
    pub async fn salvage(&mut self, name: &str) -> Result<()> {
        let Some(cause) = &self.loss else { return Ok(()) };
        tracing::error!(ledger = name, cause, "entries are lost; they are stored again as needed");
        self.restore(self.number_after_loss(0), self.entries.clone()).await
    }

    pub fn entries(&self) -> &BTreeMap<String, Bytes> {
        &self.entries
    }

    /// The number of the last commit, or 0.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Stores the changes as one commit and returns its number, once it is certain to count.
    /// After an error it may count or not; taking over again tells which.
    pub async fn commit(&mut self, changes: Vec<Change>) -> Result<u64> {
        self.begin_write()?;
        let length = |value: &Option<Bytes>| value.as_ref().map_or(0, Bytes::len);
        let size: usize = changes.iter().map(|(key, value)| entry_size(key, length(value))).sum();
        let entry_bytes = self.bytes_after(&changes);
        if size.max(entry_bytes) > MAX_BYTES {
            return Err(StorageError::TooLarge(format!(
                "a ledger holds at most {MAX_BYTES} bytes"
            )));
        }
        if self.cursor.bytes_taken > 2 * self.entry_bytes as u64 + SNAPSHOT_SLACK_BYTES {
            self.snapshot().await?;
        }
        let header = self.header(Kind::Commit, self.number + 1);
        let parts = entry::encode(header, changes.iter().map(|(key, value)| (key, value.as_ref())));
        self.write(parts).await?;

        apply(&mut self.entries, changes);
        self.entry_bytes = entry_bytes;
        self.number = header.number;
        self.spent = false;
        Ok(self.number)
    }

    /// The map's size once it has the changes. What they replace or remove makes room.
    fn bytes_after(&self, changes: &[Change]) -> usize {
        let last: BTreeMap<_, _> = changes.iter().map(|(key, value)| (key, value)).collect();
        last.into_iter().fold(self.entry_bytes, |bytes, (key, value)| {
            let size = |value: Option<&Bytes>| value.map_or(0, |it| entry_size(key, it.len()));
            bytes + size(value.as_ref()) - size(self.entries.get(key))
        })
    }

    /// Resolves when it is time to [`Self::reseal`].
    pub fn needs_resealing(&self) -> impl Future<Output = ()> + use<> {
        let journal = self.cursor.journal.clone();
        async move { journal.needs_resealing().await }
    }

    /// Writes the map again, under the current sealing key, and removes all that came before.
    pub async fn reseal(&mut self) -> Result<()> {
        self.begin_write()?;
        self.snapshot().await?;
        self.spent = false;
        Ok(())
    }

    fn begin_write(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.spent, true) {
            return Err(StorageError::Fenced);
        }
        self.loss.clone().map_or(Ok(()), |cause| Err(StorageError::Lost(cause)))
    }

    async fn snapshot(&mut self) -> Result<()> {
        let header = self.header(Kind::Snapshot, self.number);
        let parts =
            entry::encode(header, self.entries.iter().map(|(key, value)| (key, Some(value))));
        self.cursor.bytes_taken = 0;
        self.write(parts).await?;
        if let Err(error) = self.cursor.journal.truncate(header.checked).await {
            tracing::warn!(%error, "could not truncate a journal; the next snapshot tries again");
        }
        Ok(())
    }

    fn header(&self, kind: Kind, number: u64) -> Header {
        Header { kind, epoch: self.epoch, number, checked: self.cursor.position }
    }

    /// Appends, then reads up to the last part: it counts only if no claim came before it.
    async fn write(&mut self, parts: Vec<Bytes>) -> Result<()> {
        for chunk in parts.chunks(PARTS_PER_APPEND) {
            let last = self.cursor.journal.append(chunk.to_vec()).await?;
            if last < self.cursor.position {
                let cause = format!("the ledger is cut back to offset {last}");
                return Err(StorageError::Lost(cause));
            }
            while self.cursor.position <= last {
                if self.cursor.fill().await?.is_some() {
                    // A successor has truncated the journal.
                    return Err(StorageError::Fenced);
                }
                let Some((offset, entry)) = self.cursor.take()? else { continue };
                match Loss::shown_by(offset, &entry) {
                    Some(loss) if loss.is_marked && self.loss.is_some() => {}
                    Some(loss) => return Err(StorageError::Lost(loss.cause)),
                    None if entry.epoch(offset) > self.epoch => return Err(StorageError::Fenced),
                    None => {}
                }
            }
        }
        Ok(())
    }
}

fn size_of_map(entries: &BTreeMap<String, Bytes>) -> usize {
    entries.iter().map(|(key, value)| entry_size(key, value.len())).sum()
}

fn apply(entries: &mut BTreeMap<String, Bytes>, changes: Vec<Change>) {
    for (key, value) in changes {
        match value {
            Some(value) => entries.insert(key, value),
            None => entries.remove(&key),
        };
    }
}
