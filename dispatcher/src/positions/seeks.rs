//! How much a replay or skip would touch, and how far one has come.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use switchyard_model::{MoveKind, Offset, Revision, TriggerRoute, Uid};

use super::Positions;
use crate::checkpoint::{Checkpoint, SavedLane, SavedSeeks};

/// Later ones say more about a seek that is in several states at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum SeekState {
    #[default]
    Done,
    /// Its Trigger is paused or not Ready.
    Held,
    Running,
    /// Stored, but the controller or some partition's owner has yet to take it up.
    Pending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SeekProgress {
    pub state: SeekState,
    /// Records yet to be looked at, and events yet to be settled.
    pub remaining: u64,
    /// Counted only until the Trigger's next skip.
    pub skipped: u64,
}

/// One partition's checkpoint by Trigger, so that asking about thousands stays cheap.
#[derive(Default)]
struct Partition<'a> {
    revision: Revision,
    head: Offset,
    lanes: HashMap<&'a Uid, &'a SavedLane>,
    backlogs: HashMap<&'a Uid, u64>,
    seeks: HashMap<&'a Uid, &'a SavedSeeks>,
}

impl<'a> Partition<'a> {
    fn of(checkpoint: &'a Checkpoint) -> Self {
        Self {
            revision: checkpoint.revision,
            head: checkpoint.report.progress.head,
            lanes: checkpoint.lanes.iter().map(|(uid, lane)| (uid, lane)).collect(),
            backlogs: checkpoint.report.triggers.iter().map(|it| (&it.uid, it.backlog)).collect(),
            seeks: checkpoint.seeks.iter().map(|(uid, seeks)| (uid, seeks)).collect(),
        }
    }

    /// The number of each unfinished replay, its unsettled offsets, and where its skip ends.
    fn replays(&self, trigger: &Uid) -> impl Iterator<Item = (u64, Range<Offset>, Offset)> {
        self.seeks.get(trigger).into_iter().flat_map(|saved| {
            saved.seeks.replays.iter().enumerate().map(|(place, replay)| {
                let floor = saved.lane.as_ref().filter(|_| place == 0).and_then(SavedLane::floor);
                let unsettled = floor.unwrap_or(replay.offsets.start)..replay.offsets.end;
                (replay.number, unsettled, replay.skip_before)
            })
        })
    }

    /// The records that a skip up to `before` would have to look at, and the most that match.
    fn to_skip(&self, trigger: &TriggerRoute, partition: u32, within: Range<Offset>) -> (u64, u64) {
        let head = self.head.max(trigger.rules.first().map_or(0, |it| it.start(partition)));
        let floor = self.lanes.get(&trigger.uid).and_then(|lane| lane.floor()).unwrap_or(head);
        let replayed = self.replays(&trigger.uid).map(|(_, it, _)| overlap(&it, &within));
        let records = overlap(&(floor..Offset::MAX), &within) + replayed.sum::<u64>();
        let backlog = self.backlogs.get(&trigger.uid).copied().unwrap_or(0);
        (records, records.min(backlog + overlap(&(head..Offset::MAX), &within)))
    }
}

impl Positions {
    /// The retained offsets of each partition.
    pub fn bounds(&self) -> &[Range<Offset>] {
        &self.bounds
    }

    /// The revision that every partition's checkpoint has reached.
    pub fn applied(&self) -> Revision {
        let revision = |at| self.checkpoints.get(&at).map_or(0, |saved| saved.revision);
        (0..self.bounds.len() as u32).map(revision).min().unwrap_or(0)
    }

    /// The most seeks that any of the Triggers has waiting or under way.
    pub fn unfinished_seeks(&self, triggers: &[Arc<TriggerRoute>]) -> usize {
        let (partitions, applied) = (self.partitions(), self.applied());
        let unfinished = |trigger: &Arc<TriggerRoute>| {
            let queued = partitions.iter().map(|it| it.replays(&trigger.uid).count()).max();
            trigger.moves.iter().filter(|it| it.revision > applied).count() + queued.unwrap_or(0)
        };
        triggers.iter().map(unfinished).max().unwrap_or(0)
    }

    /// The records that a skip of `offsets` would look at, and the most events that it could skip.
    pub fn skippable(
        &self,
        triggers: &[Arc<TriggerRoute>],
        offsets: &[Range<Offset>],
    ) -> (u64, u64) {
        let (mut records, mut events) = (0, 0);
        for ((partition, within), number) in self.partitions().iter().zip(offsets).zip(0..) {
            let each = triggers.iter().map(|it| partition.to_skip(it, number, within.clone()));
            let (most, sum) = each.fold((0, 0), |all, one| (one.0.max(all.0), all.1 + one.1));
            (records, events) = (records + most, events + sum);
        }
        (records, events)
    }

    /// The routes must be no older than the checkpoints, or a seek may look unfinished.
    pub fn progress_of(&self, number: u64, triggers: &[Arc<TriggerRoute>]) -> SeekProgress {
        let mut progress = SeekProgress::default();
        if triggers.iter().all(|it| it.moves.last().is_none_or(|last| last.number < number)) {
            progress.state = SeekState::Pending;
            return progress;
        }
        for ((partition, retained), at) in self.partitions().iter().zip(&self.bounds).zip(0..) {
            for trigger in triggers {
                let part = progress_on(partition, at, retained.start, trigger, number);
                progress.state = progress.state.max(part.state);
                progress.remaining += part.remaining;
                progress.skipped += part.skipped;
            }
        }
        progress
    }

    fn partitions(&self) -> Vec<Partition<'_>> {
        let partition = |at| self.checkpoints.get(&at).map(Partition::of).unwrap_or_default();
        (0..self.bounds.len() as u32).map(partition).collect()
    }
}

fn progress_on(
    partition: &Partition<'_>,
    at: u32,
    first_retained: Offset,
    trigger: &TriggerRoute,
    number: u64,
) -> SeekProgress {
    let known = trigger.moves.iter().find(|it| it.number == number);
    if let Some(new) = known.filter(|it| it.revision > partition.revision) {
        let remaining = match new.kind {
            MoveKind::Replay => overlap(&new.on(at), &(0..Offset::MAX)),
            MoveKind::Skip => partition.to_skip(trigger, at, new.on(at)).1,
        };
        return SeekProgress { state: SeekState::Pending, remaining, skipped: 0 };
    }
    let mut progress = SeekProgress::default();
    if let Some((_, unsettled, skip_before)) =
        partition.replays(&trigger.uid).find(|&(its, ..)| its == number)
    {
        let is_held = trigger.delivery.as_ref().is_none_or(|delivery| delivery.paused);
        let is_held = is_held && unsettled.start >= skip_before;
        progress.state = if is_held { SeekState::Held } else { SeekState::Running };
        progress.remaining = unsettled.end.saturating_sub(unsettled.start);
    }
    let skips = partition.seeks.get(&trigger.uid).map(|saved| &saved.seeks.skips);
    if let Some(skips) = skips.filter(|skips| skips.number == number) {
        let head = partition.head.max(first_retained);
        let floor = partition.lanes.get(&trigger.uid).and_then(|lane| lane.floor());
        // A replay that waits its turn is skipped when that comes, which a pause may put off.
        let mut replays = partition.replays(&trigger.uid);
        let replayed = replays.next().map(|(_, it, before)| overlap(&it, &(0..before)));
        progress.remaining =
            skips.covered.end.saturating_sub(floor.unwrap_or(head)) + replayed.unwrap_or(0);
        progress.skipped = skips.events;
        if progress.remaining > 0 {
            progress.state = SeekState::Running;
        }
    }
    progress
}

fn overlap(one: &Range<Offset>, other: &Range<Offset>) -> u64 {
    one.end.min(other.end).saturating_sub(one.start.max(other.start))
}
