//! Signs that a journal has lost entries, to a cut at its end or to retention.
//!
//! What is left after a cut looks whole to a new reader. So a reader that knows better appends a
//! mark, and the ledger counts as lost for all until a writer restores it with a snapshot.

use bytes::Bytes;
use switchyard_model::Offset;

use super::entry::{self, Entry, Header, Kind};

/// A commit with the number 0, which readers of the first release pass over.
const MARK: Header = Header { kind: Kind::Commit, epoch: 0, number: 0, checked: 0 };

#[derive(Clone)]
pub(super) struct Loss {
    pub cause: String,
    /// Whether the journal already has a mark for it.
    pub is_marked: bool,
}

pub(super) fn mark() -> Vec<Bytes> {
    entry::encode(MARK, std::iter::empty())
}

impl Loss {
    pub(super) fn noticed(cause: String) -> Self {
        Self { cause, is_marked: false }
    }

    pub(super) fn before(start: Offset) -> Self {
        Self::noticed(format!(
            "the ledger's entries before offset {start} are gone and no snapshot replaces them"
        ))
    }

    /// A mark, or an entry that comes before the claim of its own writer.
    pub(super) fn shown_by(offset: Offset, entry: &Entry) -> Option<Self> {
        let Entry::Part(part) = entry else { return None };
        if part.header == MARK {
            let cause =
                format!("a process reports at offset {offset} that the ledger lost entries");
            return Some(Self { cause, is_marked: true });
        }
        (part.header.epoch >= offset).then(|| {
            Self::noticed(format!("the ledger has lost the claim of its entry at offset {offset}"))
        })
    }

    /// Not even a deposed writer can be more than one commit ahead of a reader at `number`.
    pub(super) fn of_commits(number: u64, offset: Offset, next: &Header) -> Option<Self> {
        (next.kind == Kind::Commit && next.number.saturating_sub(1) > number).then(|| {
            let next = next.number;
            Self::noticed(format!(
                "the ledger goes from commit {number} to {next} at offset {offset}"
            ))
        })
    }
}
