//! Replays and skips at random, and what they change in the model. A seek's number is its revision.

use switchyard_model::{Move, MoveKind, Offset, TriggerRoute};

use super::{EventId, World};
use crate::checkpoint::Checkpoint;

/// Whether the route has a skip that gives the event up.
pub(super) fn is_skipped(route: &TriggerRoute, id: &EventId) -> bool {
    let later = route.moves.iter().filter(|it| it.kind == MoveKind::Skip && it.number > id.replay);
    later.map(|skip| skip.on(id.partition).end).any(|before| id.offset < before)
}

pub(super) fn has_replayed(route: &TriggerRoute) -> bool {
    route.moves.iter().any(|it| it.kind == MoveKind::Replay)
}

impl World {
    pub(super) fn move_cursor(&mut self) {
        let routes = Vec::from_iter(self.model.controller.live().cloned());
        let Some(route) = self.random.choice(routes) else { return };
        let (mut route, random) = ((*route).clone(), &mut self.random);
        let kind = if random.bool() { MoveKind::Replay } else { MoveKind::Skip };
        let offsets = self.model.log.iter().map(|log| {
            let end = if random.bool() { log.end } else { random.u64(..=log.end) };
            end.saturating_sub(random.u64(..60))..end
        });
        let number = self.model.controller.revision() + 1;
        let new = Move {
            number,
            revision: number,
            kind,
            offsets: offsets.collect(),
            epochs: vec![].into(),
        };
        route.moves.push(new.clone());
        self.model.controller.put(route.clone());
        match kind {
            MoveKind::Replay => self.owe_replay(&route, &new),
            MoveKind::Skip => {
                self.model.owed.retain(|id| id.trigger != route.uid || !is_skipped(&route, id));
            }
        }
    }

    /// What may still be on its way under today's filter need not go twice.
    fn owe_replay(&mut self, route: &TriggerRoute, replay: &Move) {
        for partition in 0..self.model.log.len() as u32 {
            let in_force = route.rules.last().map_or(0, |last| last.start(partition));
            for live in self.events_of(route, partition) {
                let is_past = live.offset < in_force
                    || is_skipped(route, &live)
                    || self.stored[partition as usize].has_settled(&live);
                if is_past && replay.on(partition).contains(&live.offset) {
                    self.model.owe_if_selected(EventId { replay: replay.number, ..live });
                }
            }
        }
    }

    /// Once all is at rest, each event that a skip kept from its subscriber has been counted once.
    pub(super) fn check_skips_are_counted(&self, partition: u32, checkpoint: &Checkpoint) {
        let stored = &self.stored[partition as usize];
        for route in self.model.controller.live().filter(|route| !has_replayed(route)) {
            let skipped = self.events_of(route, partition).into_iter().filter(|id| {
                is_skipped(route, id) && self.model.is_selected(id) && !stored.has_settled(id)
            });
            let saved = checkpoint.seeks.iter().find(|(uid, _)| *uid == route.uid);
            let counted = saved.map_or(0, |(_, saved)| saved.seeks.skips.all_events);
            assert_eq!(counted, skipped.count() as u64, "{} on {partition}", route.uid);
        }
    }

    fn events_of(&self, route: &TriggerRoute, partition: u32) -> Vec<EventId> {
        let id =
            |&offset: &Offset| EventId { trigger: route.uid.clone(), replay: 0, partition, offset };
        self.model.log[partition as usize].facts.keys().map(id).collect()
    }
}
