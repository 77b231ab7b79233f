//! The way of a new or edited filter into a Trigger's route. It needs offsets in the Broker's log,
//! and those must be taken after the edit was seen, or it would apply to events from before it.
//!
//! ```text
//! no edit --ask--> Asked --answer--> Answered --take--> a rule version
//!                    ^                  |
//!                    +-- edited again --+
//! ```
//!
//! Reconciling a Trigger takes its edit out. It goes back in only if the Trigger still has to ask.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use switchyard_model::{BrokerRoute, LeaderEpoch, Offset, Rule, may_be_same_log};
use switchyard_resources::{StartAt, Trigger};

use super::takeover::FormerGroup;
use crate::key::Key;
use crate::kinds::broker::{LogOffsets, OffsetQuery};

/// Where a rule version begins.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Origin {
    At(StartAt),
    /// Where Knative's Kafka broker left off.
    Group(FormerGroup),
}

/// A Trigger as it was when it asked for offsets.
#[derive(PartialEq, Eq)]
pub(super) struct Ticket {
    uid: String,
    generation: i64,
    /// A hash, since other objects change the rule and not the generation.
    rule: u64,
    at: Origin,
}

impl Ticket {
    pub(super) fn of(trigger: &Trigger, rule: &Rule, at: &Origin) -> Self {
        let (metadata, mut hasher) = (&trigger.metadata, DefaultHasher::new());
        rule.hash(&mut hasher);
        let (uid, generation) = (metadata.uid.clone(), metadata.generation);
        Self { uid, generation, rule: hasher.finish(), at: at.clone() }
    }
}

pub(super) enum Edit {
    /// The Broker has the query. `is_imminent` unless its log is failing or not there yet.
    Asked { ticket: Ticket, query: u64, is_imminent: bool },
    /// The Trigger is in the queue. With no ticket, the offsets suit any edit.
    Answered { ticket: Option<Ticket>, offsets: Arc<LogOffsets> },
}

impl Edit {
    /// Where the rule version begins, if the answer has come and is for this ticket and this log.
    pub(super) fn start(
        &self,
        now: &Ticket,
        log: &BrokerRoute,
    ) -> Option<(Vec<Offset>, Vec<LeaderEpoch>)> {
        let Self::Answered { ticket, offsets } = self else { return None };
        if ticket.as_ref().is_some_and(|then| then != now)
            || log.uid != offsets.broker
            || !may_be_same_log(&log.incarnation, &offsets.incarnation)
        {
            return None;
        }
        let from = match &now.at {
            Origin::At(StartAt::Latest) => offsets.ends.clone(),
            Origin::At(StartAt::Earliest) => offsets.firsts.clone(),
            Origin::At(StartAt::Time(time)) => offsets.times.get(time)?.clone(),
            Origin::Group(group) => {
                group.resume(offsets.groups.get(&group.name)?, &offsets.firsts, &offsets.ends)
            }
        };
        Some((from, offsets.epochs.clone()))
    }
}

#[derive(Default)]
pub(super) struct Edits {
    by_key: HashMap<Key, Edit>,
    last_query: u64,
}

impl Edits {
    pub(super) fn take(&mut self, key: &Key) -> Option<Edit> {
        self.by_key.remove(key)
    }

    /// Returns the query for the Broker. While the ticket is that of the `former` edit, an answer
    /// that is already on its way still counts.
    pub(super) fn ask(
        &mut self,
        key: &Key,
        former: Option<Edit>,
        ticket: Ticket,
        is_imminent: bool,
    ) -> OffsetQuery {
        let id = match former {
            Some(Edit::Asked { ticket: asked, query, .. }) if asked == ticket => query,
            _ => {
                self.last_query += 1;
                self.last_query
            }
        };
        let (time, group) = match &ticket.at {
            Origin::At(StartAt::Time(time)) => (Some(*time), None),
            Origin::At(StartAt::Latest | StartAt::Earliest) => (None, None),
            Origin::Group(group) => (None, Some(group.name.clone())),
        };
        self.by_key.insert(key.clone(), Edit::Asked { ticket, query: id, is_imminent });
        OffsetQuery { id, time, group }
    }

    /// An answer to any query but the last is dropped.
    pub(super) fn answer(&mut self, key: &Key, id: u64, offsets: &Arc<LogOffsets>) {
        let edit = match self.take(key) {
            Some(Edit::Asked { ticket, query, .. }) if query == id => {
                Edit::Answered { ticket: Some(ticket), offsets: offsets.clone() }
            }
            Some(other) => other,
            None => return,
        };
        self.by_key.insert(key.clone(), edit);
    }

    /// Gives a Trigger offsets that suit any edit, unless its own have come.
    pub(super) fn offer(&mut self, key: &Key, offsets: &Arc<LogOffsets>) {
        if !matches!(self.by_key.get(key), Some(Edit::Answered { .. })) {
            self.by_key
                .insert(key.clone(), Edit::Answered { ticket: None, offsets: offsets.clone() });
        }
    }

    /// Whether the Trigger is about to get a new rule version.
    pub(super) fn is_imminent(&self, key: &Key) -> bool {
        matches!(
            self.by_key.get(key),
            Some(Edit::Asked { is_imminent: true, .. } | Edit::Answered { .. })
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket(generation: i64) -> Ticket {
        Ticket { uid: "t".into(), generation, rule: 0, at: Origin::At(StartAt::Latest) }
    }

    fn ending_at(end: Offset) -> Arc<LogOffsets> {
        Arc::new(LogOffsets { ends: vec![end], ..LogOffsets::default() })
    }

    #[test]
    fn offsets_count_only_for_the_edit_that_asked_for_them() {
        let (mut edits, key, log) =
            (Edits::default(), Key::trigger("a", "t"), BrokerRoute::default());
        let mut ask = |generation| {
            let former = edits.take(&key);
            edits.ask(&key, former, ticket(generation), true).id
        };
        let (first, again, second) = (ask(1), ask(1), ask(2));
        assert_eq!(first, again);
        edits.answer(&key, first, &ending_at(5));
        edits.answer(&key, second, &ending_at(9));
        edits.offer(&key, &ending_at(11));
        assert!(edits.is_imminent(&key));
        let edit = edits.take(&key).unwrap();
        assert_eq!(edit.start(&ticket(2), &log), Some((vec![9], vec![])));
        assert_eq!(edit.start(&ticket(3), &log), None);
        assert_eq!(edit.start(&ticket(2), &BrokerRoute { uid: "other".into(), ..log }), None);
    }
}
