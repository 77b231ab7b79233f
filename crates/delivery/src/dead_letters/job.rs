//! Redriving and purging, in steps that each leave the store whole.
//!
//! A Broker's letter is copied into the Broker's log, addressed to its Trigger, and only then
//! marked as gone. So its lane treats it as any other event, and a crash can only repeat it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Serialize;
use switchyard_intake::{Intake, Origin, Recipient};
use switchyard_model::{BrokerRoute, Offset, TriggerRoute, Uid};
use switchyard_revisions::Routes;
use switchyard_storage::{Result, Storage, StorageError};
use tokio::time::{Instant, sleep};

use super::letter::Letter;
use super::mark::{Job, JobState, Mark, Remedy, Step};
use super::walk::{Store, Walk};
use super::{SEARCH_TIME, Selection};
use crate::clock::wall_time;

/// How often a job asks again for letters that another has claimed.
const CLAIM_PAUSE: Duration = Duration::from_millis(500);
/// A job that has written no mark for this many milliseconds has lost its process.
const SILENCE: u64 = 30_000;
/// How often a job that waits for a quota writes a mark.
const SIGN_OF_LIFE: Duration = Duration::from_secs(10);

/// Whose store it is.
#[derive(Clone)]
pub enum Owner {
    Broker(Uid),
    Source,
}

pub struct Operation {
    pub storage: Arc<dyn Storage>,
    pub routes: Routes,
    /// The process's own, so that all jobs and replies share its quotas.
    pub intake: Intake,
    pub owner: Owner,
    pub log: String,
    pub remedy: Remedy,
    pub selection: Selection,
}

/// What an operation would do.
#[derive(Debug, Default, Serialize)]
pub struct Estimate {
    pub matched: u64,
    /// Those that pass the filters but cannot be redriven.
    pub left: u64,
    /// If not, the search ran out of time, and there may be more.
    pub complete: bool,
    /// No letter at or past this offset was counted.
    pub before: Offset,
}

/// How far a recent job has come, whichever process runs it.
pub async fn job(storage: &dyn Storage, log: &str, id: &str) -> Result<Option<Job>> {
    let found = Store::new(storage, log).index().await?.job(id).cloned();
    let now = wall_time();
    Ok(found.map(|(heard, job)| match job.state {
        JobState::Running if now.saturating_sub(heard) > SILENCE => {
            Job { state: JobState::Interrupted, ..job }
        }
        _ => job,
    }))
}

impl Operation {
    pub async fn estimate(&self) -> Result<Estimate> {
        let mut walk = Walk::begin(self.store(), &self.selection).await?;
        let mut estimate =
            Estimate { before: walk.ahead.end, complete: true, ..Estimate::default() };
        if walk.takes_all() && self.can_do_all().await? {
            return Ok(Estimate { matched: walk.candidates, ..estimate });
        }
        let deadline = Instant::now() + SEARCH_TIME;
        while let Some(mut letters) = walk.oldest().await? {
            estimate.left += self.drop_impossible(&mut letters);
            estimate.matched += letters.len() as u64;
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(Estimate { complete: walk.examined >= walk.candidates, ..estimate })
    }

    /// Stores the job's first mark, and works on in a task that keeps `held` until it ends.
    pub async fn start(mut self, held: impl Send + 'static) -> Result<Job> {
        let walk = Walk::begin(self.store(), &self.selection).await?;
        let (ahead, candidates) = (walk.ahead.clone(), walk.candidates);
        let futile = self.left_if_futile(walk).await?;
        self.selection.offsets = Some(ahead);
        let job = Job {
            id: uuid::Uuid::new_v4().to_string(),
            action: self.remedy,
            state: if futile.is_some() { JobState::Done } else { JobState::Running },
            total: candidates,
            examined: futile.map_or(0, |_| candidates),
            done: 0,
            left: futile.unwrap_or_default(),
            error: None,
        };
        if job.state == JobState::Running {
            self.mark(Step::Remove, Vec::new(), &job).await?;
            tokio::spawn(self.run(job.clone(), held));
        }
        Ok(job)
    }

    /// If a job would change nothing, and so needs no marks, how many letters it would leave.
    async fn left_if_futile(&self, mut walk: Walk<'_>) -> Result<Option<u64>> {
        let (deadline, mut left) = (Instant::now() + SEARCH_TIME, 0);
        while let Some(mut letters) = walk.oldest().await? {
            left += self.drop_impossible(&mut letters);
            if !letters.is_empty() || Instant::now() >= deadline {
                return Ok(None);
            }
        }
        Ok(Some(left))
    }

    async fn run(self, mut job: Job, _held: impl Send) {
        let worked = match self.remedy {
            Remedy::Redrive => self.redrive(&mut job).await,
            Remedy::Purge => self.purge(&mut job).await,
        };
        job.state = if worked.is_ok() { JobState::Done } else { JobState::Failed };
        job.error = worked.err().map(|error| error.to_string());
        let unrecorded = self.mark(Step::Remove, Vec::new(), &job).await.err();
        let (log, Job { id, action, done, left, error, .. }) = (&self.log, job);
        let error = error.or(unrecorded.map(|error| error.to_string()));
        tracing::info!(log, job = id, ?action, done, left, error, "a job on dead letters ended");
    }

    async fn purge(&self, job: &mut Job) -> Result<()> {
        let mut walk = Walk::begin(self.store(), &self.selection).await?;
        while let Some(offsets) = walk.oldest_offsets().await? {
            job.examined = walk.examined;
            self.finish(Step::Remove, offsets, job).await?;
        }
        Ok(())
    }

    async fn redrive(&self, job: &mut Job) -> Result<()> {
        let mut walk = Walk::begin(self.store(), &self.selection).await?;
        while let Some(mut letters) = walk.oldest().await? {
            job.examined = walk.examined;
            job.left += self.drop_impossible(&mut letters);
            loop {
                self.wait_for_room(&letters, job).await?;
                let ours = self.claim(&mut letters, job).await?;
                match &self.owner {
                    Owner::Broker(uid) => {
                        let copied = self.copy(uid, &ours).await?;
                        job.left += (ours.len() - copied.len()) as u64;
                        self.finish(Step::Remove, copied, job).await?;
                    }
                    Owner::Source => self.finish(Step::Queue, offsets_of(&ours), job).await?,
                }
                if letters.is_empty() {
                    break;
                }
                sleep(CLAIM_PAUSE).await;
            }
        }
        Ok(())
    }

    /// Copies wait as their Triggers' replies would. A claim would lapse meanwhile, so this is first.
    async fn wait_for_room(&self, letters: &[Letter], job: &Job) -> Result<()> {
        let Owner::Broker(uid) = &self.owner else { return Ok(()) };
        let (quotas, mut marked) = (self.intake.quotas(), Instant::now());
        loop {
            let broker = self.broker(uid)?;
            let room = quotas.check_dead_letters(&broker);
            room.map_err(|full| StorageError::Invalid(full.to_string()))?;
            let addressees = self.addressees(uid, letters).into_iter().flatten();
            let overs = addressees.filter_map(|it| quotas.check_replies(&broker, &it).err());
            let Some(wait) = overs.map(|over| over.wait).max() else { return Ok(()) };
            sleep(wait.min(SIGN_OF_LIFE)).await;
            if marked.elapsed() >= SIGN_OF_LIFE {
                self.mark(Step::Remove, Vec::new(), job).await?;
                marked = Instant::now();
            }
        }
    }

    /// Takes the letters that this job gets, and leaves those that another job holds.
    async fn claim(&self, letters: &mut Vec<Letter>, job: &Job) -> Result<Vec<Letter>> {
        if letters.is_empty() {
            return Ok(Vec::new());
        }
        self.mark(Step::Claim, offsets_of(letters), job).await?;
        let index = self.store().index().await?;
        letters.retain(|letter| index.is_open(letter.offset));
        Ok(letters.extract_if(.., |it| index.is_claimed_by(&job.id, it.offset)).collect())
    }

    /// Returns the offsets of the letters that are now in the Broker's log.
    async fn copy(&self, broker: &Uid, letters: &[Letter]) -> Result<Vec<Offset>> {
        let mut by_trigger = HashMap::<Uid, (Arc<TriggerRoute>, Vec<&Letter>)>::new();
        for (letter, trigger) in letters.iter().zip(self.addressees(broker, letters)) {
            let Some(trigger) = trigger else { continue };
            by_trigger.entry(trigger.uid.clone()).or_insert((trigger, Vec::new())).1.push(letter);
        }
        let broker = Recipient::Broker(self.broker(broker)?);
        let copies = by_trigger.values().map(|(to, letters)| self.copy_to(&broker, to, letters));
        Ok(try_join_all(copies).await?.concat())
    }

    /// Leaves out the letters that the log refuses for good, as its limits may have changed.
    async fn copy_to(
        &self,
        broker: &Recipient,
        trigger: &TriggerRoute,
        letters: &[&Letter],
    ) -> Result<Vec<Offset>> {
        let all_stored = self.append(broker, trigger, letters).await?;
        let mut copied = Vec::new();
        for letter in letters {
            if all_stored || self.append(broker, trigger, &[letter]).await? {
                copied.push(letter.offset);
            }
        }
        Ok(copied)
    }

    fn broker(&self, uid: &Uid) -> Result<Arc<BrokerRoute>> {
        let broker = self.routes.current().brokers().get(uid).cloned();
        broker.ok_or_else(|| StorageError::Invalid("the Broker is gone".into()))
    }

    /// `false` if one is refused for good.
    async fn append(
        &self,
        broker: &Recipient,
        trigger: &TriggerRoute,
        letters: &[&Letter],
    ) -> Result<bool> {
        let events = Vec::from_iter(letters.iter().map(|letter| letter.original()));
        match self.intake.admit(broker, Origin::Redrive { trigger }, events).await {
            Ok(()) => Ok(true),
            Err(refusal) if refusal.is_permanent() => Ok(false),
            // A guest's owner reads the job's error too.
            Err(refusal) if trigger.namespace != broker.namespace() => {
                Err(StorageError::Invalid(refusal.summary()))
            }
            Err(refusal) => Err(StorageError::Invalid(refusal.to_string())),
        }
    }

    async fn finish(&self, step: Step, offsets: Vec<Offset>, job: &mut Job) -> Result<()> {
        let after = Job { done: job.done + offsets.len() as u64, ..job.clone() };
        self.mark(step, offsets, &after).await?;
        *job = after;
        self.store().index().await.map(drop)
    }

    /// Returns how many of the letters cannot be redriven.
    fn drop_impossible(&self, letters: &mut Vec<Letter>) -> u64 {
        let before = letters.len();
        match (self.remedy, &self.owner) {
            (Remedy::Purge, _) => {}
            (Remedy::Redrive, Owner::Source) => letters.retain(Letter::is_whole),
            (Remedy::Redrive, Owner::Broker(uid)) => {
                let mut addressees = self.addressees(uid, letters).into_iter();
                letters.retain(|_| addressees.next().flatten().is_some());
            }
        }
        (before - letters.len()) as u64
    }

    /// Whether it is known, without reading them, that no letter would be left.
    async fn can_do_all(&self) -> Result<bool> {
        let (Remedy::Redrive, Owner::Broker(uid)) = (self.remedy, &self.owner) else {
            return Ok(self.remedy == Remedy::Purge);
        };
        let mut names = self.store().index().await?.counts();
        names.retain(|name, _| self.selection.trigger.as_ref().is_none_or(|it| it == name));
        for trigger in self.recipients(uid) {
            names.remove(&(trigger.namespace.clone(), trigger.name.clone()));
        }
        Ok(names.is_empty())
    }

    /// For each letter, the Trigger that has its name today.
    fn addressees(&self, broker: &str, letters: &[Letter]) -> Vec<Option<Arc<TriggerRoute>>> {
        let triggers = self.recipients(broker);
        let named: HashMap<_, _> =
            triggers.iter().map(|it| ((&*it.namespace, &*it.name), it)).collect();
        letters.iter().map(|letter| named.get(&letter.trigger()).map(|&it| it.clone())).collect()
    }

    /// The Triggers that a copy may be addressed to. A guest that cannot deliver may have been put
    /// out, and must not write to its host's log.
    fn recipients(&self, broker: &str) -> Vec<Arc<TriggerRoute>> {
        let table = self.routes.current();
        let Some(host) = table.brokers().get(broker) else { return Vec::new() };
        let is_welcome =
            |it: &TriggerRoute| it.namespace == host.namespace || it.delivery.is_some();
        let triggers = table.triggers_of(broker);
        triggers.values().filter(|it| !it.deleted && is_welcome(it)).cloned().collect()
    }

    async fn mark(&self, step: Step, offsets: Vec<Offset>, job: &Job) -> Result<()> {
        self.store().mark(Mark { step, offsets, job: Some(job.clone()) }).await
    }

    fn store(&self) -> Store<'_> {
        Store::new(&*self.storage, &self.log)
    }
}

fn offsets_of(letters: &[Letter]) -> Vec<Offset> {
    letters.iter().map(|letter| letter.offset).collect()
}
