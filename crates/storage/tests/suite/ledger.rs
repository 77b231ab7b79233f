//! The ledger on real journals.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use switchyard_storage::ledger::{Change, Commit, LedgerReader, LedgerWriter};
use switchyard_storage::{Journal, MAX_JOURNAL_ENTRY, StorageError};

use crate::backend::Backend;
use crate::support::{noise, soon};

on_both_back_ends!(
    commits_reach_readers_and_the_next_writer,
    a_deposed_writers_commit_does_not_count,
    a_commit_larger_than_an_entry_arrives_whole,
    snapshots_keep_the_journal_short_and_readers_right,
    an_entry_of_a_newer_format_is_refused,
);

/// A reader and the map that its commits add up to.
pub(crate) struct Replica {
    pub reader: LedgerReader,
    pub entries: BTreeMap<String, Bytes>,
    pub number: u64,
    journal: Arc<dyn Journal>,
}

impl Replica {
    pub(crate) fn new(journal: Arc<dyn Journal>) -> Self {
        let reader = LedgerReader::new(journal.clone());
        Self { reader, entries: BTreeMap::new(), number: 0, journal }
    }

    pub(crate) async fn step(&mut self) -> Option<Commit> {
        let commit = soon(self.reader.next()).await.unwrap()?;
        if commit.reset {
            assert!(commit.number > self.number, "a reset for a reader that lacked nothing");
            self.entries.clear();
        } else {
            assert_eq!(commit.number, self.number + 1);
        }
        self.number = commit.number;
        apply(&mut self.entries, &commit.changes);
        Some(commit)
    }

    pub(crate) async fn catch_up(&mut self) -> Vec<Commit> {
        let end = self.journal.bounds().await.unwrap().end;
        let mut commits = Vec::new();
        while self.reader.position() < end {
            commits.extend(self.step().await);
        }
        commits
    }
}

pub(crate) fn apply(entries: &mut BTreeMap<String, Bytes>, changes: &[Change]) {
    for (key, value) in changes.iter().cloned() {
        match value {
            Some(value) => entries.insert(key, value),
            None => entries.remove(&key),
        };
    }
}

pub(crate) fn set(key: &str, value: impl Into<Bytes>) -> Change {
    (key.to_owned(), Some(value.into()))
}

async fn journal(backend: &Backend) -> Arc<dyn Journal> {
    backend.storage.journal("ledger").await.unwrap()
}

async fn take_over(backend: &Backend) -> LedgerWriter {
    soon(LedgerWriter::take_over(journal(backend).await)).await.unwrap()
}

async fn commits_reach_readers_and_the_next_writer(backend: &mut Backend) {
    let mut writer = take_over(backend).await;
    let sent = [vec![set("a", "1"), set("b", "")], vec![], vec![("a".into(), None), set("c", "3")]];
    let mut expected = Vec::new();
    for (number, changes) in (1..).zip(sent) {
        assert_eq!(writer.commit(changes.clone()).await, Ok(number));
        expected.push(Commit { number, reset: false, changes });
    }
    assert_eq!(Replica::new(journal(backend).await).catch_up().await, expected);

    drop(writer);
    backend.restart().await;
    let writer = take_over(backend).await;
    assert_eq!(writer.number(), 3);
    assert_eq!(writer.entries(), &[("b".into(), "".into()), ("c".into(), "3".into())].into());
}

async fn a_deposed_writers_commit_does_not_count(backend: &mut Backend) {
    let mut deposed = take_over(backend).await;
    deposed.commit(vec![set("a", "1")]).await.unwrap();
    let mut successor = take_over(backend).await;
    for _ in 0..2 {
        assert_eq!(deposed.commit(vec![set("stale", "x")]).await, Err(StorageError::Fenced));
    }
    assert_eq!(successor.commit(vec![set("b", "2")]).await, Ok(2));

    let mut replica = Replica::new(journal(backend).await);
    replica.catch_up().await;
    assert_eq!(Vec::from_iter(replica.entries.keys()), ["a", "b"]);
    assert_eq!(&replica.entries, successor.entries());
}

async fn a_commit_larger_than_an_entry_arrives_whole(backend: &mut Backend) {
    let changes = vec![set("big", noise(10 * MAX_JOURNAL_ENTRY)), set("small", "1")];
    take_over(backend).await.commit(changes.clone()).await.unwrap();
    let commits = Replica::new(journal(backend).await).catch_up().await;
    assert!(commits == [Commit { number: 1, reset: false, changes }]);
}

async fn snapshots_keep_the_journal_short_and_readers_right(backend: &mut Backend) {
    let mut writer = take_over(backend).await;
    let mut current = Replica::new(journal(backend).await);
    let mut overtaken = Replica::new(journal(backend).await);
    writer.commit(vec![set("kept", "1"), set("removed", "2")]).await.unwrap();
    overtaken.catch_up().await;
    writer.commit(vec![("removed".into(), None)]).await.unwrap();
    for round in 0..60 {
        current.catch_up().await;
        writer.commit(vec![set("churn", noise(50_000 + round))]).await.unwrap();
    }
    let bounds = journal(backend).await.bounds().await.unwrap();
    assert!(bounds.end - bounds.start < 20, "{bounds:?}");

    let mut late = Replica::new(journal(backend).await);
    assert!(late.catch_up().await[0].reset);
    overtaken.catch_up().await;
    assert!(!current.catch_up().await[0].reset);
    for replica in [late, overtaken, current] {
        assert!(&replica.entries == writer.entries() && replica.number == 62);
    }
    assert!(take_over(backend).await.entries() == writer.entries());
}

async fn an_entry_of_a_newer_format_is_refused(backend: &mut Backend) {
    let journal = journal(backend).await;
    journal.append(vec![Bytes::from_static(&[2, 0])]).await.unwrap();
    let error = LedgerWriter::take_over(journal).await.err().unwrap();
    assert!(matches!(&error, StorageError::Damaged(why) if why.contains("newer")), "{error}");
}
