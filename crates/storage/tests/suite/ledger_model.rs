//! The ledger against a plain map, on a journal that fails, has gaps and truncates anywhere.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use switchyard_model::Offset;
use switchyard_storage::ledger::{Change, LedgerReader, LedgerWriter};
use switchyard_storage::{Journal, Result, StorageError};

use crate::ledger::{Replica, apply, set};

struct Unruly(Mutex<State>);

struct State {
    rng: Rng,
    entries: BTreeMap<Offset, Bytes>,
    bounds: Range<Offset>,
    /// The next append stores only some of its entries, perhaps all, and fails.
    fail_next: bool,
}

impl Unruly {
    fn new(seed: u64) -> Arc<Self> {
        let (rng, entries) = (Rng::with_seed(seed), BTreeMap::new());
        Arc::new(Self(Mutex::new(State { rng, entries, bounds: 0..0, fail_next: false })))
    }

    fn cut(&self, offset: Offset) {
        let mut state = self.0.lock();
        state.bounds.start = offset;
        state.entries = state.entries.split_off(&offset);
    }

    fn cut_end(&self, offset: Offset) {
        let mut state = self.0.lock();
        state.bounds.end = offset;
        state.entries.split_off(&offset);
    }
}

#[async_trait]
impl Journal for Unruly {
    async fn append(&self, mut entries: Vec<Bytes>) -> Result<Offset> {
        let mut state = self.0.lock();
        let fail = std::mem::take(&mut state.fail_next);
        if fail {
            entries.truncate(state.rng.usize(..=entries.len()));
        }
        for entry in entries {
            let offset = state.bounds.end + state.rng.u64(..2);
            state.entries.insert(offset, entry);
            state.bounds.end = offset + 1;
        }
        if fail {
            Err(StorageError::Unavailable("failed".into()))
        } else {
            Ok(state.bounds.end - 1)
        }
    }

    async fn read_from(&self, offset: Offset) -> Result<Vec<(Offset, Bytes)>> {
        let mut state = self.0.lock();
        let count = state.rng.usize(1..4);
        let entries = state.entries.range(offset..).take(count);
        let entries: Vec<_> = entries.map(|(offset, entry)| (*offset, entry.clone())).collect();
        assert!(!entries.is_empty(), "this read would wait for ever");
        Ok(entries)
    }

    async fn bounds(&self) -> Result<Range<Offset>> {
        Ok(self.0.lock().bounds.clone())
    }

    async fn truncate(&self, offset: Offset) -> Result<()> {
        let mut state = self.0.lock();
        let start = state.bounds.start;
        let cut = offset.saturating_sub(state.rng.u64(..8)).max(start);
        drop(state);
        self.cut(cut);
        Ok(())
    }
}

fn random_changes(rng: &mut Rng) -> Vec<Change> {
    let change = |_| {
        let size = [10, 10, 100_000, 600_000][rng.usize(..4)];
        (rng.u8(..3).to_string(), rng.bool().then(|| vec![rng.u8(..); size].into()))
    };
    (0..2).map(change).collect()
}

async fn simulate(seed: u64) {
    let (mut rng, journal) = (Rng::with_seed(seed), Unruly::new(seed));
    let take_over = async || LedgerWriter::take_over(journal.clone()).await.unwrap();
    let mut history = vec![BTreeMap::new()];
    let (mut writer, mut deposed) = (take_over().await, Vec::new());
    let mut replicas: Vec<_> = (0..3).map(|_| Replica::new(journal.clone())).collect();
    for _ in 0..150 {
        match rng.u8(..10) {
            0 | 1 => deposed.push(std::mem::replace(&mut writer, take_over().await)),
            2 | 3 if !deposed.is_empty() => {
                let mut stale = deposed.swap_remove(rng.usize(..deposed.len()));
                assert_eq!(stale.commit(vec![set("stale", "x")]).await, Err(StorageError::Fenced));
            }
            4 => replicas[rng.usize(..3)] = Replica::new(journal.clone()),
            _ => {
                let (changes, mut next) = (random_changes(&mut rng), writer.entries().clone());
                apply(&mut next, &changes);
                journal.0.lock().fail_next = rng.u8(..5) == 0;
                if writer.commit(changes).await.is_err() {
                    writer = take_over().await;
                }
                if writer.number() == history.len() as u64 {
                    history.push(next);
                }
            }
        }
        assert_eq!(writer.number() + 1, history.len() as u64, "seed {seed}");
        assert!(Some(writer.entries()) == history.last(), "seed {seed}");
        let replica = &mut replicas[rng.usize(..3)];
        if rng.u8(..4) == 0 {
            replica.catch_up().await;
            assert_eq!(replica.number, writer.number(), "seed {seed}");
        } else if replica.reader.position() < journal.bounds().await.unwrap().end {
            replica.step().await;
        }
        assert!(history.get(replica.number as usize) == Some(&replica.entries), "seed {seed}");
    }
}

#[tokio::test]
async fn every_reader_sees_the_one_history() {
    for seed in 0..40 {
        simulate(seed).await;
    }
}

#[tokio::test]
async fn entries_lost_without_a_snapshot_are_reported() {
    let journal = Unruly::new(0);
    let mut writer = LedgerWriter::take_over(journal.clone()).await.unwrap();
    writer.commit(vec![set("lost", "1")]).await.unwrap();
    let end = journal.bounds().await.unwrap().end;
    writer.commit(vec![set("kept", "2")]).await.unwrap();
    journal.cut(end);

    let error = LedgerReader::new(journal).next().await.unwrap_err();
    assert!(matches!(&error, StorageError::Lost(why) if why.contains("no snapshot")), "{error}");
}

/// Reads to the journal's end. Gives whether a loss was reported, and the map's size at each reset.
async fn read_on(reader: &mut LedgerReader, journal: &Unruly) -> (bool, Vec<usize>) {
    let mut resets = Vec::new();
    while reader.position() < journal.bounds().await.unwrap().end {
        match reader.next().await {
            Ok(commit) => resets.extend(commit.filter(|it| it.reset).map(|it| it.changes.len())),
            Err(StorageError::Lost(_)) => return (true, resets),
            Err(error) => panic!("{error}"),
        }
    }
    (false, resets)
}

#[tokio::test]
async fn a_writer_ahead_of_a_cut_fences_nobody_and_the_ledger_is_restored() {
    for seed in 0..50 {
        let journal = Unruly::new(seed);
        let take_over = async || LedgerWriter::take_over(journal.clone()).await.unwrap();
        let mut ahead = take_over().await;
        ahead.commit(vec![set("kept", "1")]).await.unwrap();
        let end = journal.bounds().await.unwrap().end;
        if seed % 2 == 0 {
            ahead = take_over().await;
        }
        for key in ["a", "b", "c"] {
            ahead.commit(vec![set(key, "2")]).await.unwrap();
        }
        let whole = ahead.entries().clone();
        journal.cut_end(end);
        let refused = ahead.commit(vec![set("late", "3")]).await;
        assert!(matches!(refused, Err(StorageError::Lost(_))), "seed {seed}: {refused:?}");

        let mut early = LedgerReader::new(journal.clone());
        assert_eq!(read_on(&mut early, &journal).await, (true, vec![]), "seed {seed}");
        let mut writer = take_over().await;
        assert!(writer.loss(0).is_some(), "seed {seed}");
        assert_eq!(Vec::from_iter(writer.entries().keys()), ["kept"], "seed {seed}");
        writer.restore(writer.number_after_loss(4), whole).await.unwrap();
        assert!(writer.commit(vec![set("next", "4")]).await.unwrap() > 5, "seed {seed}");
        for mut reader in [early, LedgerReader::new(journal.clone())] {
            assert_eq!(read_on(&mut reader, &journal).await, (false, vec![4]), "seed {seed}");
        }
        assert_eq!(take_over().await.loss(writer.number()), None, "seed {seed}");
    }
}
