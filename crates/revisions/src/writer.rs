//! Writing the revisions, as the controller does.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use switchyard_model::{Change, FIRST_READER_VERSION, Feature, Revision, RoutingTable};
use switchyard_storage::ledger::{self, LedgerWriter};
use switchyard_storage::{Result, Storage};

use crate::format::{self, Decoder, JOURNAL, MINIMUM_READER_KEY};

type Entries = BTreeMap<String, Bytes>;

/// The one writer of revisions. Taking over fences the writer before it.
pub struct RevisionWriter {
    ledger: LedgerWriter,
    holders: Holders,
    /// Whether it is known that no stored route has its values inline.
    all_share: bool,
    /// The number of the revision that is to replace all before it.
    restoring: Option<Revision>,
}

impl RevisionWriter {
    pub async fn take_over(storage: &dyn Storage) -> Result<Self> {
        let ledger = LedgerWriter::take_over(storage.journal(JOURNAL).await?).await?;
        let holders = Holders::of(ledger.entries())?;
        Ok(Self { ledger, holders, all_share: false, restoring: None })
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
        (self.holders, self.all_share) = (Holders::default(), table.allows(Feature::SharedValues));
        let entries = self.holders.encode(&table.contents(), &Entries::new(), self.all_share)?;
        let entries = entries.into_iter().filter_map(|(key, stored)| Some((key, stored?)));
        self.ledger.restore(self.next_revision(), entries.collect()).await?;
        self.restoring = None;
        Ok(())
    }

    /// Stores the changes as one revision. After an error, take over again.
    pub async fn commit(&mut self, changes: Vec<Change>) -> Result<Revision> {
        let shares = self.may_share(&changes)?;
        // The first revision that may share values also rewrites the routes that do not.
        let mut all = if shares && !self.all_share { self.inline_routes()? } else { Vec::new() };
        let rewrites = !all.is_empty();
        all.extend(changes);
        let entries = self.holders.encode(&all, self.ledger.entries(), shares)?;
        let revision = self.ledger.commit(entries).await?;
        self.all_share = shares;
        if rewrites {
            // A snapshot, so that no process has to read the inline copies again.
            self.ledger.reseal().await?;
        }
        Ok(revision)
    }

    fn may_share(&self, changes: &[Change]) -> Result<bool> {
        let stored = self.ledger.entries().get(MINIMUM_READER_KEY);
        let minimum = changes.iter().rev().find_map(|change| match change {
            Change::SetMinimumReader(version) => Some(*version),
            _ => None,
        });
        let minimum = minimum.or(format::setting(MINIMUM_READER_KEY, stored)?);
        Ok(Feature::SharedValues.is_allowed(minimum.unwrap_or(FIRST_READER_VERSION)))
    }

    fn inline_routes(&self) -> Result<Vec<Change>> {
        let inline = self.ledger.entries().iter().filter(|it| format::is_inline_route(it.0, it.1));
        inline.map(|(key, stored)| Decoder::default().change(key, Some(stored))).collect()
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

/// How many routes refer to each shared value, by its key.
#[derive(Default)]
struct Holders(HashMap<String, usize>);

impl Holders {
    fn of(entries: &Entries) -> Result<Self> {
        let mut holders = HashMap::new();
        for (key, stored) in entries {
            for value in format::split(key, stored)?.0 {
                *holders.entry(value.to_owned()).or_default() += 1;
            }
        }
        Ok(Self(holders))
    }

    /// What to commit on top of `stored`. A value is stored with its first route, and removed
    /// with its last.
    fn encode(
        &mut self,
        changes: &[Change],
        stored: &Entries,
        shares: bool,
    ) -> Result<Vec<ledger::Change>> {
        let (mut entries, mut seen, mut released) = (Vec::new(), HashSet::new(), Vec::new());
        // Only the last change to each key counts.
        for change in changes.iter().rev() {
            let entry = format::encode_change(change, shares)?;
            if !seen.insert(entry.key.clone()) {
                continue;
            }
            if let Some(former) = stored.get(&entry.key) {
                released.extend(format::split(&entry.key, former)?.0);
            }
            entries.push((entry.key, entry.stored));
            for (key, value) in entry.values {
                if !self.0.contains_key(&key) {
                    entries.push((key.clone(), Some(format::encode_value(&*value)?)));
                }
                *self.0.entry(key).or_default() += 1;
            }
        }
        entries.reverse();
        for key in released {
            match self.0.get_mut(key) {
                Some(count @ 2..) => *count -= 1,
                _ => entries.extend(self.0.remove_entry(key).map(|(key, _)| (key, None))),
            }
        }
        Ok(entries)
    }
}
