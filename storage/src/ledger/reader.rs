//! Turns a journal's entries into the commits that count.

use std::ops::Range;
use std::sync::Arc;

use super::Commit;
use super::cursor::Cursor;
use super::entry::{self, Entry, Header, Kind, MAX_BODY_BYTES, Part};
use crate::{Journal, Offset, Result, StorageError};

/// Follows a ledger from its beginning.
pub struct LedgerReader {
    pub(super) cursor: Cursor,
    /// The highest epoch seen.
    pub(super) epoch: Offset,
    number: u64,
    partial: Option<Partial>,
    recovery: Option<Recovery>,
    damage: Option<StorageError>,
}

/// The parts so far of a commit or snapshot.
struct Partial {
    header: Header,
    parts: u32,
    body: Vec<u8>,
}

/// The reader has missed entries and is looking for the snapshot that replaced them.
struct Recovery {
    /// The position before the missed entries.
    position: Offset,
    /// The snapshot lies in here.
    retained: Range<Offset>,
}

impl LedgerReader {
    pub fn new(journal: Arc<dyn Journal>) -> Self {
        let cursor = Cursor::new(journal);
        Self { cursor, epoch: 0, number: 0, partial: None, recovery: None, damage: None }
    }

    /// Every commit stored before this offset has been returned. The reader has caught up once
    /// this reaches the journal's end.
    pub fn position(&self) -> Offset {
        self.recovery.as_ref().map_or(self.cursor.position, |recovery| recovery.position)
    }

    /// Consumes what is there up to the next commit, or waits. `None` means that there was only
    /// bookkeeping. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Commit>> {
        if let Some(damage) = &self.damage {
            return Err(damage.clone());
        }
        if let Some(retained) = self.cursor.fill().await? {
            self.partial = None;
            self.recovery = Some(Recovery { position: self.position(), retained });
        }
        self.consume().inspect_err(|damage| self.damage = Some(damage.clone()))
    }

    fn consume(&mut self) -> Result<Option<Commit>> {
        while let Some((offset, entry)) = self.cursor.take()? {
            let epoch = entry.epoch(offset);
            self.epoch = self.epoch.max(epoch);
            if let Entry::Part(part) = entry
                && epoch == self.epoch
                && let Some(commit) = self.accept(offset, part)?
            {
                return Ok(Some(commit));
            }
        }
        match &self.recovery {
            Some(Recovery { retained, .. }) if self.cursor.position >= retained.end => {
                Err(StorageError::Damaged(format!(
                    "the ledger's entries before offset {} are gone and no snapshot replaces them",
                    retained.start
                )))
            }
            _ => Ok(None),
        }
    }

    fn accept(&mut self, offset: Offset, part: Part) -> Result<Option<Commit>> {
        let header = part.header;
        if !self.wants(&header) {
            return Ok(None);
        }
        let Some(body) = self.assemble(offset, part)? else { return Ok(None) };
        let reset = self.recovery.take().is_some();
        if reset && header.number == self.number {
            return Ok(None);
        }
        if !reset && header.number - 1 != self.number {
            return Err(StorageError::Damaged(format!(
                "the ledger goes from commit {} to {} at offset {offset}",
                self.number, header.number
            )));
        }
        let changes = entry::decode_changes(&body).ok_or_else(|| entry::malformed(offset))?;
        self.number = header.number;
        Ok(Some(Commit { number: header.number, reset, changes }))
    }

    fn wants(&self, header: &Header) -> bool {
        match &self.recovery {
            None => header.kind == Kind::Commit && header.number > self.number,
            // A claim that deposed the snapshot's writer could hide in entries that neither of
            // us has read.
            Some(recovery) => {
                header.kind == Kind::Snapshot && header.checked >= recovery.retained.start
            }
        }
    }

    /// Returns the whole body once its last part has come.
    fn assemble(&mut self, offset: Offset, part: Part) -> Result<Option<Vec<u8>>> {
        let continues = |partial: &Partial| partial.header == part.header;
        if part.index == 0 && !self.partial.as_ref().is_some_and(continues) {
            self.partial = Some(Partial { header: part.header, parts: 0, body: Vec::new() });
        }
        let Some(partial) = &mut self.partial else { return Ok(None) };
        if !continues(partial) || partial.parts != part.index {
            return Ok(None);
        }
        if partial.body.len() + part.body.len() > MAX_BODY_BYTES {
            return Err(entry::malformed(offset));
        }
        partial.body.extend_from_slice(&part.body);
        partial.parts += 1;
        Ok(self.partial.take_if(|partial| partial.parts == part.count).map(|whole| whole.body))
    }
}
