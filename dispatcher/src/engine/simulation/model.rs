//! What ought to happen to each event, against which every attempt is checked.

use std::collections::{BTreeMap, BTreeSet};

use switchyard_delivery::clock::{Millis, millis};
use switchyard_delivery::{Leg, Outcome};
use switchyard_model::{Delivery, Order, Uid};

use super::EventId;
use super::controller::Controller;
use super::log::{Fact, Partition};

/// Where the retry policy has an event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stage {
    /// `None` once it is settled.
    leg: Option<Leg>,
    attempts: u32,
    not_before: Millis,
}

/// As one owner of a partition knows them. A crash loses only those that were not saved.
pub(super) type Stages = BTreeMap<EventId, Stage>;

impl Stage {
    pub(super) const UNTRIED: Self =
        Self { leg: Some(Leg::Subscriber), attempts: 0, not_before: 0 };

    pub(super) fn is_settled(&self) -> bool {
        self.leg.is_none()
    }

    pub(super) fn after(self, outcome: &Outcome, delivery: Option<&Delivery>, now: Millis) -> Self {
        match (outcome, delivery) {
            (Outcome::Settled | Outcome::Replied, _) => Self { leg: None, ..self },
            (Outcome::Failed { retryable: true, .. }, Some(Delivery { retry, .. }))
                if self.attempts < retry.retries =>
            {
                let not_before = now + (millis(retry.delay) << self.attempts);
                Self { attempts: self.attempts + 1, not_before, ..self }
            }
            (Outcome::Failed { .. }, Some(Delivery { dead_letter_sink, .. })) => {
                let to_sink = self.leg == Some(Leg::Subscriber) && dead_letter_sink.is_some();
                let leg = if to_sink { Leg::DeadLetterSink } else { Leg::DeadLetterStore };
                Self { leg: Some(leg), ..Self::UNTRIED }
            }
            _ => self,
        }
    }
}

pub(super) struct Model {
    pub(super) log: Vec<Partition>,
    pub(super) controller: Controller,
    /// The events that the true rules selected, and that no replica has yet settled.
    pub(super) owed: BTreeSet<EventId>,
}

impl Model {
    pub(super) fn fact(&self, id: &EventId) -> &Fact {
        &self.log[id.partition as usize].facts[&id.offset]
    }

    pub(super) fn is_selected(&self, id: &EventId) -> bool {
        let lives = self.controller.table().get(&id.trigger).is_some_and(|route| !route.deleted);
        if id.replay > 0 {
            return lives && self.controller.verdicts(id, self.fact(id)) == [true];
        }
        lives && self.controller.selects(id, self.fact(id), self.controller.revision())
    }

    pub(super) fn owe_if_selected(&mut self, id: EventId) {
        if self.is_selected(&id) {
            self.owed.insert(id);
        }
    }

    /// For a Trigger that may start in the past.
    pub(super) fn owe_history(&mut self, trigger: &Uid) {
        for partition in 0..self.log.len() as u32 {
            for offset in Vec::from_iter(self.log[partition as usize].facts.keys().copied()) {
                self.owe_if_selected(EventId {
                    trigger: trigger.clone(),
                    replay: 0,
                    partition,
                    offset,
                });
            }
        }
    }

    /// What is owed, less what a deletion or an earlier claim has since taken away.
    pub(super) fn unsettled(&self) -> impl Iterator<Item = &EventId> {
        self.owed.iter().filter(|id| self.is_selected(id))
    }

    /// Checks that the event is the Trigger's, and that the policy calls for this attempt now.
    pub(super) fn check_attempt(&self, id: &EventId, leg: Leg, stage: &mut Stage, now: Millis) {
        let verdicts = || self.controller.verdicts(id, self.fact(id));
        assert!(self.owed.contains(id) || verdicts().contains(&true), "{id:?} was never selected");
        // Late revisions that take an event away and give it back may have it sent again.
        if stage.leg.is_none() && verdicts().iter().filter(|&&selected| selected).count() > 1 {
            *stage = Stage::UNTRIED;
        }
        assert!(stage.leg.is_some(), "{id:?} is a duplicate; verdicts {:?}", verdicts());
        assert_eq!(Some(leg), stage.leg, "{id:?} is on the wrong leg at {stage:?}");
        let may_be_early = self.controller.moved.contains(&id.trigger);
        assert!(now >= stage.not_before || may_be_early, "{id:?} is early at {now}: {stage:?}");
    }

    /// Checks that all that must go before the event is settled, or ahead of it in its batch.
    pub(super) fn check_order(&self, id: &EventId, ahead: &[EventId], order: Order) {
        let key = self.fact(id).key;
        let ordered = order == Order::Partition || (order == Order::Key && key.is_some());
        if !ordered || self.controller.reordered.contains(&id.trigger) {
            return;
        }
        // An event that only a late revision selects is found too late for its turn.
        let always_selected = |id| self.controller.verdicts(id, self.fact(id)) == [true];
        let mut earlier = self.owed.range(&EventId { offset: 0, ..id.clone() }..id);
        let overtaken = earlier.find(|earlier| {
            (order == Order::Partition || self.fact(earlier).key == key)
                && !ahead.contains(earlier)
                && always_selected(earlier)
        });
        assert!(overtaken.is_none() || !always_selected(id), "{id:?} overtakes {overtaken:?}");
    }
}
