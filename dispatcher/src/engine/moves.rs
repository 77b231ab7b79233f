//! Applying replays and skips to a partition.
//!
//! A replay is a second lane of its Trigger, which ends at an offset and not at the head. It has
//! its own cursor and shares the Trigger's limits. A skip is an offset before which a lane counts
//! matching events and sends none.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use switchyard_delivery::clock::Millis;
use switchyard_filter::Slot;
use switchyard_model::{Move, MoveKind, Offset, Priority, Revision, Uid};

use super::lane::Lane;
use super::{Action, Engine};
use crate::checkpoint::SavedMoves;

/// Names one of a Trigger's lanes: its partition, with [`REPLAY`] set for a replay's.
pub(super) type LaneId = u32;
pub(super) const REPLAY: LaneId = 1 << 31;

pub(super) fn partition_of(lane: LaneId) -> u32 {
    lane & !REPLAY
}

/// What moves have left of themselves, for one Trigger on one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Moves {
    /// The first has the lane, and the others wait for it.
    pub(crate) replays: VecDeque<Replay>,
    pub(crate) skips: Skips,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replay {
    pub(crate) number: u64,
    pub(crate) offsets: Range<Offset>,
    /// Set by a skip that came after it.
    pub(crate) skip_before: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Skips {
    /// From the first unsettled offset at the first skip, to the furthest end of any.
    pub(crate) covered: Range<Offset>,
    /// The last skip's number, and the events skipped since it came.
    pub(crate) number: u64,
    pub(crate) events: u64,
    pub(crate) all_events: u64,
}

impl Moves {
    pub(super) fn skip_before(&self, lane: LaneId) -> Offset {
        match lane & REPLAY {
            0 => self.skips.covered.end,
            _ => self.replays.front().map_or(0, |replay| replay.skip_before),
        }
    }

    /// Where the lane of the replay ends.
    pub(super) fn replay_end(&self) -> Offset {
        self.replays.front().map_or(0, |replay| replay.offsets.end)
    }

    /// The records of the replays that wait.
    pub(super) fn waiting(&self) -> u64 {
        self.replays.iter().skip(1).map(|it| it.offsets.end - it.offsets.start).sum()
    }
}

impl Engine {
    /// Applies these Triggers' moves from after revision `known`.
    pub(super) fn apply_moves(&mut self, partition: u32, slots: &[Slot], known: Revision) {
        for &slot in slots {
            let route = self.triggers[slot].route.clone();
            for new in route.moves.iter().filter(|it| it.revision > known && !route.deleted) {
                self.mark_unsaved(partition);
                match new.kind {
                    MoveKind::Replay => self.queue_replay(slot, partition, new),
                    MoveKind::Skip => self.skip(slot, partition, new),
                }
            }
        }
    }

    fn queue_replay(&mut self, slot: Slot, partition: u32, replay: &Move) {
        let Range { start, end } = replay.on(partition);
        let offsets = start..end.min(self.goes_anyway_from(slot, partition));
        let Some(owned) = self.partitions.get_mut(&partition).filter(|_| !offsets.is_empty())
        else {
            return;
        };
        let replays = &mut owned.moves.entry(slot).or_default().replays;
        replays.push_back(Replay { number: replay.number, offsets, skip_before: 0 });
        if replays.len() == 1 {
            self.start_replay(slot, partition);
        }
    }

    /// From where the Trigger has yet to take all that today's filter matches, so that a replay
    /// would only double it.
    fn goes_anyway_from(&self, slot: Slot, partition: u32) -> Offset {
        let (trigger, owned) = (&self.triggers[slot], &self.partitions[&partition]);
        // What a route or a fallback gets depends on others' filters too.
        let rule = trigger.route.rules.last().filter(|it| it.rule.claim == Priority::default());
        let unread = trigger.lanes.get(&partition).and_then(|lane| lane.unread.behind());
        let skipped = owned.moves.get(&slot).map_or(0, |moves| moves.skips.covered.end);
        let in_force = rule.map_or(Offset::MAX, |version| version.start(partition));
        unread.unwrap_or(owned.head).max(skipped).max(in_force)
    }

    fn start_replay(&mut self, slot: Slot, partition: u32) {
        let moves = self.partitions.get(&partition).and_then(|owned| owned.moves.get(&slot));
        let Some(replay) = moves.and_then(|moves| moves.replays.front()) else { return };
        let Range { start, end } = replay.offsets;
        self.change_lane(slot, partition | REPLAY, |lane, _, _| {
            *lane = Lane::starting_behind(start, end);
        });
    }

    fn skip(&mut self, slot: Slot, partition: u32, skip: &Move) {
        let Some(owned) = self.partitions.get_mut(&partition) else { return };
        let (lanes, before) = (&self.triggers[slot].lanes, skip.on(partition).end);
        let floor = lanes.get(&partition).and_then(Lane::floor).unwrap_or(owned.head).min(before);
        let Moves { replays, skips } = owned.moves.entry(slot).or_default();
        let start = if skips.covered.is_empty() { floor } else { skips.covered.start.min(floor) };
        skips.covered = start..skips.covered.end.max(before);
        (skips.number, skips.events) = (skip.number, 0);
        replays.iter_mut().for_each(|replay| replay.skip_before = replay.skip_before.max(before));
        self.skip_entries(slot, partition);
    }

    fn skip_entries(&mut self, slot: Slot, partition: u32) {
        for id in [partition, partition | REPLAY] {
            if self.triggers[slot].lanes.contains_key(&id) {
                self.change_lane(slot, id, |lane, _, _| lane.skip_entries());
            }
        }
    }

    /// Notes what a change to a lane has skipped, and starts the next replay if one has ended.
    pub(super) fn follow_moves(&mut self, slot: Slot, id: LaneId, skipped: u64) {
        let partition = partition_of(id);
        let owned = self.partitions.get_mut(&partition);
        let Some(moves) = owned.and_then(|owned| owned.moves.get_mut(&slot)) else { return };
        if skipped > 0 {
            moves.skips.events += skipped;
            moves.skips.all_events += skipped;
            self.actions.push(Action::Skipped { slot, events: skipped });
        }
        if id != partition && !self.triggers[slot].lanes.contains_key(&id) {
            moves.replays.pop_front();
            self.start_replay(slot, partition);
        }
    }

    /// Call it once the Trigger's other lane is restored.
    pub(super) fn restore_moves(&mut self, slot: Slot, at: u32, saved: SavedMoves, now: Millis) {
        let owned = self.partitions.get_mut(&at).filter(|_| !self.triggers[slot].route.deleted);
        let Some(owned) = owned else { return };
        owned.moves.insert(slot, saved.moves);
        if let Some(lane) = saved.lane {
            self.restore_lane(slot, at | REPLAY, lane, now);
        }
        // Those that were in flight.
        self.skip_entries(slot, at);
    }

    /// Also forgets the skips that have found nothing, and never will.
    pub(super) fn save_moves(&mut self, partition: u32) -> Vec<(Uid, SavedMoves)> {
        let Some(owned) = self.partitions.get_mut(&partition) else { return Vec::new() };
        owned.moves.retain(|&slot, Moves { replays, skips }| {
            let floor = self.triggers[slot].lanes.get(&partition).and_then(Lane::floor);
            let is_skipping = floor.unwrap_or(owned.head) < skips.covered.end;
            !replays.is_empty() || skips.all_events > 0 || is_skipping
        });
        let saved = owned.moves.iter().map(|(&slot, moves)| {
            let trigger = &self.triggers[slot];
            let lane = trigger.lanes.get(&(partition | REPLAY)).map(Lane::save);
            (trigger.route.uid.clone(), SavedMoves { moves: moves.clone(), lane })
        });
        saved.collect()
    }
}
