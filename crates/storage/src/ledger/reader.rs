//! Turns a journal's entries into the commits that count.

use std::ops::Range;
use std::sync::Arc;

use switchyard_model::Offset;

use super::Commit;
use super::cursor::Cursor;
use super::entry::{self, Entry, Header, Kind, MAX_BYTES, Part};
use super::loss::{self, Loss};
use crate::{Journal, Result, StorageError};

/// Follows a ledger from its beginning.
pub struct LedgerReader {
    pub(super) cursor: Cursor,
    /// The highest epoch seen.
    pub(super) epoch: Offset,
    number: u64,
    partial: Option<Partial>,
    recovery: Option<Recovery>,
    /// Just found. The journal is now to be read again from its beginning.
    found: Option<Loss>,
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
    /// The snapshot lies in here, or else it is yet to be written.
    retained: Range<Offset>,
    /// `None` if the entries were only truncated.
    loss: Option<Loss>,
    is_reported: bool,
}

impl LedgerReader {
    pub fn new(journal: Arc<dyn Journal>) -> Self {
        let (cursor, (partial, recovery, found, damage)) =
            (Cursor::new(journal), Default::default());
        Self { cursor, epoch: 0, number: 0, partial, recovery, found, damage }
    }

    /// Every commit stored before this offset has been returned. The reader has caught up once
    /// this reaches the journal's end.
    pub fn position(&self) -> Offset {
        match (&self.found, &self.recovery) {
            (Some(_), _) => 0,
            (None, Some(recovery)) => recovery.position,
            (None, None) => self.cursor.position,
        }
    }

    /// Whether it has reported a loss, and waits for a writer to restore the ledger.
    pub fn is_lost(&self) -> bool {
        self.recovery.as_ref().is_some_and(|recovery| recovery.is_reported)
    }

    /// Consumes what is there up to the next commit, or waits. `None` means that there was only
    /// bookkeeping. Safe to cancel.
    ///
    /// It fails once with [`StorageError::Lost`] when entries are gone. The next commit is then a
    /// reset, which comes when a writer has restored the ledger.
    pub async fn next(&mut self) -> Result<Option<Commit>> {
        if let Some(damage) = &self.damage {
            return Err(damage.clone());
        }
        if self.found.is_some() {
            self.rewind().await?;
        }
        self.report_loss().await?;
        let position = self.cursor.position;
        match self.cursor.fill().await {
            Ok(Some(retained)) => self.recover_within(position, retained),
            Ok(None) => {}
            Err(StorageError::Lost(cause)) => {
                self.found = Some(Loss::noticed(cause));
                return Ok(None);
            }
            Err(error) => return Err(error),
        }
        let commit = self.consume().inspect_err(|damage| self.damage = Some(damage.clone()))?;
        if commit.is_none() && self.found.is_none() {
            self.report_loss().await?;
        }
        Ok(commit)
    }

    /// What this reader knows of offsets and epochs may be from entries that no longer exist.
    async fn rewind(&mut self) -> Result<()> {
        let retained = self.cursor.journal.bounds().await?;
        let loss = self.found.take();
        self.recovery = Some(Recovery { position: 0, retained, loss, is_reported: false });
        (self.cursor, self.epoch) = (Cursor::new(self.cursor.journal.clone()), 0);
        self.partial = None;
        Ok(())
    }

    fn recover_within(&mut self, position: Offset, retained: Range<Offset>) {
        self.partial = None;
        match &mut self.recovery {
            Some(recovery) => recovery.retained = retained,
            None => {
                self.recovery =
                    Some(Recovery { position, retained, loss: None, is_reported: false });
            }
        }
    }

    /// Fails, the first time, if the search for a snapshot has come to the journal's end.
    async fn report_loss(&mut self) -> Result<()> {
        let is_due =
            |it: &&mut Recovery| !it.is_reported && self.cursor.position >= it.retained.end;
        let Some(recovery) = self.recovery.as_mut().filter(is_due) else { return Ok(()) };
        let loss = recovery.loss.clone().unwrap_or_else(|| Loss::before(recovery.retained.start));
        if !loss.is_marked {
            self.cursor.journal.append(loss::mark()).await?;
        }
        recovery.is_reported = true;
        Err(StorageError::Lost(loss.cause))
    }

    fn consume(&mut self) -> Result<Option<Commit>> {
        while let Some((offset, entry)) = self.cursor.take()? {
            if let Some(loss) = Loss::shown_by(offset, &entry) {
                if self.recovery.is_some() {
                    continue;
                }
                self.found = Some(loss);
                break;
            }
            let epoch = entry.epoch(offset);
            self.epoch = self.epoch.max(epoch);
            let Entry::Part(part) = entry else { continue };
            if self.recovery.is_none()
                && let Some(loss) = Loss::of_commits(self.number, offset, &part.header)
            {
                self.found = Some(loss);
                break;
            }
            if epoch == self.epoch
                && let Some(commit) = self.accept(offset, part)?
            {
                return Ok(Some(commit));
            }
        }
        Ok(None)
    }

    fn accept(&mut self, offset: Offset, part: Part) -> Result<Option<Commit>> {
        let header = part.header;
        if !self.wants(&header) {
            return Ok(None);
        }
        let Some(body) = self.assemble(offset, part)? else { return Ok(None) };
        self.recovery = None;
        if header.number == self.number {
            return Ok(None);
        }
        let changes = entry::decode_changes(&body).ok_or_else(|| entry::malformed(offset))?;
        self.number = header.number;
        Ok(Some(Commit { number: header.number, reset: header.kind == Kind::Snapshot, changes }))
    }

    fn wants(&self, header: &Header) -> bool {
        let is_news = header.number > self.number;
        // Of snapshots, only one that restores the ledger is news to a reader that lacks nothing.
        let Some(recovery) = &self.recovery else { return is_news };
        header.kind == Kind::Snapshot
            // A claim that deposed the snapshot's writer could hide in entries that neither of
            // us has read.
            && header.checked >= recovery.retained.start
            // After a loss, one number may stand for two different maps.
            && (is_news || (header.number == self.number && recovery.loss.is_none()))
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
        if partial.body.len() + part.body.len() > MAX_BYTES {
            return Err(entry::malformed(offset));
        }
        partial.body.extend_from_slice(&part.body);
        partial.parts += 1;
        Ok(self.partial.take_if(|partial| partial.parts == part.count).map(|whole| whole.body))
    }
}
