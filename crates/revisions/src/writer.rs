//! Writing the revisions, as the controller does.

use std::collections::BTreeMap;

use switchyard_model::{Change, Revision, RoutingTable};
use switchyard_storage::ledger::LedgerWriter;
use switchyard_storage::{Result, Storage};

use crate::format::{JOURNAL, encode_change};

/// The one writer of revisions. Taking over fences the writer before it.
pub struct RevisionWriter {
    ledger: LedgerWriter,
    /// The number of the revision that is to replace all before it.
    restoring: Option<Revision>,
}

impl RevisionWriter {
    pub async fn take_over(storage: &dyn Storage) -> Result<Self> {
        let ledger = LedgerWriter::take_over(storage.journal(JOURNAL).await?).await?;
        Ok(Self { ledger, restoring: None })
    }

    /// The number that the next commit will have.
    pub fn next_revision(&self) -> Revision {
        self.restoring.unwrap_or(self.ledger.number() + 1)
    }

    /// Why revisions may be lost, given that this process had seen revision `known` before.
    pub fn loss(&self, known: Revision) -> Option<String> {
        self.ledger.loss(known)
    }

    /// Moves the next revision past `known` and all lost ones. It must be a [`Self::restore`].
    pub fn begin_restore(&mut self, known: Revision) {
        self.restoring = Some(self.ledger.number_after_loss(known));
    }

    pub fn is_restoring(&self) -> bool {
        self.restoring.is_some()
    }

    /// Stores a whole table as the next revision.
    pub async fn restore(&mut self, table: &RoutingTable) -> Result<()> {
        let mut entries = BTreeMap::new();
        for change in table.contents() {
            let (key, value) = encode_change(&change)?;
            entries.extend(value.map(|value| (key, value)));
        }
        self.ledger.restore(self.next_revision(), entries).await?;
        self.restoring = None;
        Ok(())
    }

    /// Stores the changes as one revision. After an error, take over again.
    pub async fn commit(&mut self, changes: Vec<Change>) -> Result<Revision> {
        let entries = changes.iter().map(encode_change).collect::<Result<_>>()?;
        self.ledger.commit(entries).await
    }

    /// Resolves when it is time to [`Self::reseal`].
    pub fn needs_resealing(&self) -> impl Future<Output = ()> + use<> {
        self.ledger.needs_resealing()
    }

    /// Replaces the stored revisions with a snapshot under the current sealing key.
    pub async fn reseal(&mut self) -> Result<()> {
        self.ledger.reseal().await
    }
}
