//! The leader's one writer, which commits whatever is waiting as a group.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use switchyard_storage::ledger::{Commit, LedgerWriter};
use switchyard_storage::{Result, StorageError};
use tokio::sync::{mpsc, oneshot};

use super::Store;
use super::entry::{Entry, OBJECTS};
use super::state::VERSIONS_PER_COMMIT;
use super::write::{Effect, Write};
use crate::error::ApiError;
use crate::key::Key;
use crate::reconcile::ChangeFeed;

pub(super) const MAX_QUEUED_WRITES: usize = 512;
const MAX_COMMIT_WRITES: usize = 256;
const MAX_COMMIT_BYTES: usize = 4 << 20;
const _: () = assert!((MAX_COMMIT_WRITES as u64) < VERSIONS_PER_COMMIT);

pub(super) enum Operation {
    /// From a user. The reconcilers are told.
    Write(Write),
    /// From the reconcilers, who need no telling.
    Report(Write),
    /// A ledger entry that is not an object.
    Set(String, Option<Entry>),
    /// Changes nothing, and proves that there is a leader.
    Ping,
}

pub(super) struct Request {
    pub(super) operation: Operation,
    pub(super) answer: oneshot::Sender<Attempt>,
}

pub(super) enum Attempt {
    /// The result, which is the object's JSON, holds as of this commit.
    Answered { commit: u64, result: std::result::Result<Bytes, ApiError> },
    /// Nothing was stored, for this reason, so trying again is safe.
    NoLeader(String),
}

impl Attempt {
    pub(super) fn in_doubt(cause: impl std::fmt::Display) -> Self {
        let message = format!("the write may or may not have been stored: {cause}");
        Self::Answered { commit: 0, result: Err(ApiError::unavailable(message)) }
    }
}

#[derive(Default)]
struct Group {
    changes: Vec<(String, Option<Bytes>)>,
    bytes: usize,
    /// What the group has made of each object so far.
    objects: HashMap<Key, Option<Entry>>,
    announce: Vec<Key>,
    answers: Vec<(oneshot::Sender<Attempt>, std::result::Result<Bytes, ApiError>)>,
}

pub(super) struct Writer {
    pub(super) store: Arc<Store>,
    pub(super) ledger: LedgerWriter,
    pub(super) requests: mpsc::Receiver<Request>,
    pub(super) feed: Arc<ChangeFeed>,
}

impl Writer {
    /// Writes until a commit fails.
    pub(super) async fn run(&mut self) -> Result<()> {
        while let Some(first) = self.requests.recv().await {
            let mut group = Group::default();
            self.add(&mut group, first);
            while group.answers.len() < MAX_COMMIT_WRITES
                && group.bytes < MAX_COMMIT_BYTES
                && let Ok(request) = self.requests.try_recv()
            {
                self.add(&mut group, request);
            }
            self.finish(group).await?;
        }
        Ok(())
    }

    fn add(&self, group: &mut Group, request: Request) {
        let result = match request.operation {
            Operation::Write(write) => self.plan(group, write, true),
            Operation::Report(write) => self.plan(group, write, false),
            Operation::Set(key, entry) => {
                group.changes.push((key, entry.map(|entry| entry.bytes())));
                Ok(Bytes::new())
            }
            Operation::Ping => Ok(Bytes::new()),
        };
        group.answers.push((request.answer, result));
    }

    fn plan(
        &self,
        group: &mut Group,
        write: Write,
        announce: bool,
    ) -> std::result::Result<Bytes, ApiError> {
        let (key, dry_run) = (write.key.clone(), write.dry_run);
        let stored = group.objects.get(&key).cloned().unwrap_or_else(|| self.store.get(&key));
        let version = (self.ledger.number() + 1) * VERSIONS_PER_COMMIT + group.changes.len() as u64;
        let (json, after) = match write.plan(stored, version)? {
            Effect::Unchanged(entry) => return Ok(entry.json()),
            Effect::Put(entry) => (entry.json(), Some(entry)),
            Effect::Deleted(entry) => (entry.json(), None),
        };
        if !dry_run {
            group.bytes += json.len();
            group
                .changes
                .push((format!("{OBJECTS}{}", key.as_str()), after.as_ref().map(Entry::bytes)));
            group.announce.extend(announce.then(|| key.clone()));
            group.objects.insert(key, after);
        }
        Ok(json)
    }

    async fn finish(&mut self, group: Group) -> Result<()> {
        let stored =
            if group.changes.is_empty() { Ok(()) } else { self.commit(group.changes).await };
        self.feed.announce(group.announce);
        for (answer, result) in group.answers {
            let _ = answer.send(match &stored {
                Ok(()) => Attempt::Answered { commit: self.ledger.number(), result },
                Err(error @ StorageError::Fenced) => Attempt::NoLeader(error.to_string()),
                Err(error) => Attempt::in_doubt(error),
            });
        }
        stored
    }

    pub(super) async fn commit(&mut self, changes: Vec<(String, Option<Bytes>)>) -> Result<()> {
        let number = self.ledger.commit(changes.clone()).await?;
        self.store.apply(Commit { number, reset: false, changes: changes.clone() })?;
        // The follower may have been first, with copies of its own.
        let mut state = self.store.state.write();
        for (key, bytes) in &changes {
            bytes.iter().for_each(|bytes| state.share(key, bytes));
        }
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.requests.close();
        while let Ok(request) = self.requests.try_recv() {
            let _ = request.answer.send(Attempt::NoLeader("the leader stepped down".into()));
        }
    }
}
