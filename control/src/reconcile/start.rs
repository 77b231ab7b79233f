//! Where a new version of a Trigger's filter begins.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use switchyard_model::{LeaderEpoch, Offset, Rule, Uid};
use switchyard_resources::{StartAt, Trigger};
use tokio::time::Instant;

use super::Reconciler;
use super::status::{Problem, Verdict};
use super::takeover::FormerGroup;
use crate::key::Key;

/// A distant time is looked at this often, since the clock may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Origin {
    At(StartAt),
    /// Where Knative's Kafka broker left off.
    Group(FormerGroup),
}

/// A Trigger as it was when it asked for offsets. They are no use to a later edit, which would
/// then apply to events from before it.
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

    /// The time whose offsets it asks for, if any.
    pub(super) fn time(&self) -> Option<Timestamp> {
        if let Origin::At(StartAt::Time(time)) = self.at { Some(time) } else { None }
    }

    /// The consumer group whose offsets it asks for, if any.
    pub(super) fn group(&self) -> Option<String> {
        if let Origin::Group(group) = &self.at { Some(group.name.clone()) } else { None }
    }
}

/// Places in a log, by partition.
pub(super) struct Start {
    pub(super) broker: Uid,
    pub(super) incarnation: String,
    pub(super) firsts: Vec<Offset>,
    pub(super) ends: Vec<Offset>,
    pub(super) times: HashMap<Timestamp, Vec<Offset>>,
    pub(super) groups: HashMap<String, BTreeMap<u32, Offset>>,
    pub(super) epochs: Vec<LeaderEpoch>,
}

impl Start {
    pub(super) fn offsets(&self, at: &Origin) -> Option<Vec<Offset>> {
        match at {
            Origin::At(StartAt::Latest) => Some(self.ends.clone()),
            Origin::At(StartAt::Earliest) => Some(self.firsts.clone()),
            Origin::At(StartAt::Time(time)) => self.times.get(time).cloned(),
            Origin::Group(group) => {
                Some(group.resume(self.groups.get(&group.name)?, &self.firsts, &self.ends))
            }
        }
    }
}

impl Reconciler {
    /// Only a Trigger's first filter may begin anywhere but at the log's end.
    pub(super) fn next_start(&self, trigger: &Trigger, asked: StartAt) -> Origin {
        if self.table.triggers().contains_key(trigger.metadata.uid.as_str()) {
            return Origin::At(StartAt::Latest);
        }
        let group = FormerGroup::of(trigger).filter(|_| asked == StartAt::Latest);
        let before_loss = self.rebuild.start_of(trigger).filter(|_| asked == StartAt::Latest);
        group.map_or(Origin::At(before_loss.map_or(asked, StartAt::Time)), Origin::Group)
    }

    /// A time has no offsets until it has come. The Trigger is reconciled again then.
    pub(super) fn await_start(&mut self, key: &Key, at: &Origin) -> Verdict {
        let &Origin::At(StartAt::Time(time)) = at else { return Ok(()) };
        let Ok(left) = Duration::try_from(time.duration_since(Timestamp::now())) else {
            return Ok(());
        };
        self.set_alarm(key, left);
        Err(Problem::pending("WaitingForStart", format!("the Trigger starts at {time}")))
    }

    /// Has the Trigger reconciled again within `wait`.
    pub(super) fn set_alarm(&mut self, key: &Key, wait: Duration) {
        let alarm = Instant::now() + wait.min(LONGEST_SLEEP);
        self.alarms.insert(key.clone(), alarm);
        self.timers.insert((alarm, key.clone()));
    }

    pub(super) fn cancel_alarm(&mut self, key: &Key) {
        if let Some(alarm) = self.alarms.remove(key) {
            self.timers.remove(&(alarm, key.clone()));
        }
    }
}
