//! What a source commits: an offset, and in its metadata what that offset belongs to.

use switchyard_model::{LeaderEpoch, Offset, Position};
use uuid::Uuid;

/// The format's name and version. Other metadata is some other program's.
const PREFIX: &str = "switchyard/1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CommittedOffset {
    pub(super) offset: Offset,
    /// Nil if it is not known.
    pub(super) topic_id: Uuid,
    /// No record before the offset had a later one.
    pub(super) epoch: Option<LeaderEpoch>,
}

impl CommittedOffset {
    pub(super) fn of_commit(offset: Offset, metadata: &str) -> Self {
        let ours = metadata.strip_prefix(PREFIX).and_then(|it| it.strip_prefix(' '));
        let mut words = ours.unwrap_or("").split(' ');
        let topic_id = words.next().and_then(|id| id.parse().ok()).unwrap_or_default();
        Self { offset, topic_id, epoch: words.next().and_then(|epoch| epoch.parse().ok()) }
    }

    pub(super) fn metadata(&self) -> String {
        let epoch = self.epoch.map_or_else(|| "-".into(), |epoch| epoch.to_string());
        format!("{PREFIX} {} {epoch}", self.topic_id)
    }

    pub(super) fn position(&self) -> Position {
        Position { epoch: self.epoch, ..Position::at(self.offset) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_is_read_back_and_that_of_others_says_nothing() {
        for epoch in [None, Some(-1), Some(7)] {
            let committed = CommittedOffset { offset: 5, topic_id: Uuid::from_u128(9), epoch };
            assert_eq!(CommittedOffset::of_commit(5, &committed.metadata()), committed);
        }
        for metadata in ["", "x 3", "switchyard/10 0 3"] {
            let unknown = CommittedOffset { offset: 5, topic_id: Uuid::nil(), epoch: None };
            assert_eq!(CommittedOffset::of_commit(5, metadata), unknown);
        }
    }
}
