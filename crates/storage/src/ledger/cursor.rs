//! Steps through a journal and notices when truncation has taken entries it never saw.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use switchyard_model::Offset;

use super::entry::Entry;
use crate::{Journal, Result};

pub(super) struct Cursor {
    pub journal: Arc<dyn Journal>,
    /// Everything before this offset has been taken.
    pub position: Offset,
    /// The size of all entries taken.
    pub bytes_taken: u64,
    fetched: VecDeque<(Offset, Bytes)>,
}

impl Cursor {
    pub(super) fn new(journal: Arc<dyn Journal>) -> Self {
        Self { journal, position: 0, bytes_taken: 0, fetched: VecDeque::new() }
    }

    /// Waits until there is something to take. If entries were missed, returns what the journal
    /// still holds. Safe to cancel.
    pub(super) async fn fill(&mut self) -> Result<Option<Range<Offset>>> {
        if !self.fetched.is_empty() {
            return Ok(None);
        }
        if self.position == 0 {
            // A read would wait for ever if retention has left nothing.
            let bounds = self.journal.bounds().await?;
            if bounds.is_empty() && bounds.end > 0 {
                self.position = bounds.end;
                return Ok(Some(bounds));
            }
        }
        let entries = self.journal.read_from(self.position).await?;
        let mut retained = None;
        if let Some(&(first, _)) = entries.first()
            && first > self.position
        {
            // Offsets have gaps, so a jump alone proves nothing.
            let bounds = self.journal.bounds().await?;
            if bounds.start > self.position {
                retained = Some(bounds.start.min(first)..bounds.end);
            }
        }
        self.fetched = entries.into();
        Ok(retained)
    }

    /// The next fetched entry. One that cannot be decoded stays, and fails every later call too.
    pub(super) fn take(&mut self) -> Result<Option<(Offset, Entry)>> {
        let Some((offset, bytes)) = self.fetched.front().cloned() else { return Ok(None) };
        let size = bytes.len() as u64;
        let entry = Entry::decode(offset, bytes)?;
        self.fetched.pop_front();
        self.position = offset + 1;
        self.bytes_taken += size;
        Ok(Some((offset, entry)))
    }
}
