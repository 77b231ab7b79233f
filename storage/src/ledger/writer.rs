//! The one process that changes a ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::cursor::Cursor;
use super::entry::{self, Header, Kind, MAX_BODY_BYTES, change_size};
use super::{Change, LedgerReader};
use crate::{Journal, Offset, Result, StorageError};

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
}

impl LedgerWriter {
    /// Fences every earlier writer and loads the map.
    pub async fn take_over(journal: Arc<dyn Journal>) -> Result<Self> {
        let epoch = journal.append(vec![entry::claim()]).await?;
        let mut reader = LedgerReader::new(journal);
        let (mut entries, mut number) = (BTreeMap::new(), 0);
        while reader.position() <= epoch {
            let Some(commit) = reader.next().await? else { continue };
            if commit.reset {
                entries.clear();
            }
            number = commit.number;
            apply(&mut entries, commit.changes);
        }
        if reader.epoch > epoch {
            return Err(StorageError::Fenced);
        }
        let entry_bytes = entries.iter().map(|(key, value)| change_size(key, Some(value))).sum();
        Ok(Self { cursor: reader.cursor, epoch, number, entries, entry_bytes, spent: false })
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
        if std::mem::replace(&mut self.spent, true) {
            return Err(StorageError::Fenced);
        }
        let size: usize = changes.iter().map(|(key, value)| change_size(key, value.as_ref())).sum();
        if self.entry_bytes + size > MAX_BODY_BYTES {
            return Err(StorageError::TooLarge(format!(
                "a ledger holds at most {MAX_BODY_BYTES} bytes"
            )));
        }
        if self.cursor.bytes_taken > 2 * self.entry_bytes as u64 + SNAPSHOT_SLACK_BYTES {
            self.snapshot().await?;
        }
        let header = self.header(Kind::Commit, self.number + 1);
        let parts = entry::encode(header, changes.iter().map(|(key, value)| (key, value.as_ref())));
        self.write(parts).await?;

        let (added, removed) = apply(&mut self.entries, changes);
        self.entry_bytes = self.entry_bytes + added - removed;
        self.number = header.number;
        self.spent = false;
        Ok(self.number)
    }

    /// Resolves when it is time to [`Self::reseal`].
    pub fn needs_resealing(&self) -> impl Future<Output = ()> + use<> {
        let journal = self.cursor.journal.clone();
        async move { journal.needs_resealing().await }
    }

    /// Writes the map again, under the current sealing key, and removes all that came before.
    pub async fn reseal(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.spent, true) {
            return Err(StorageError::Fenced);
        }
        self.snapshot().await?;
        self.spent = false;
        Ok(())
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
            while self.cursor.position <= last {
                let truncated_by_successor = self.cursor.fill().await?.is_some();
                let taken = self.cursor.take()?;
                if truncated_by_successor
                    || taken.is_some_and(|(offset, entry)| entry.epoch(offset) > self.epoch)
                {
                    return Err(StorageError::Fenced);
                }
            }
        }
        Ok(())
    }
}

/// Returns how many bytes of entries were added and removed.
fn apply(entries: &mut BTreeMap<String, Bytes>, changes: Vec<Change>) -> (usize, usize) {
    let (mut added, mut removed) = (0, 0);
    for (key, value) in changes {
        removed += entries.remove(&key).map_or(0, |old| change_size(&key, Some(&old)));
        if let Some(value) = value {
            added += change_size(&key, Some(&value));
            entries.insert(key, value);
        }
    }
    (added, removed)
}
