//! The engine against a log in memory and subscribers that answer as the test says.

use std::time::Duration;

use switchyard_event::EventBuilder;
use switchyard_routing::{
    Batching, Delivery, Endpoint, Order, RetryPolicy, Rule, RuleVersion, Triggers,
};
use switchyard_storage::{Batch, Offset, Record};

use super::*;
use crate::checkpoint::Checkpoint;
use crate::failure::Failure;
use crate::progress::{Hindrance, TriggerReport};

const BUDGET: usize = 256 * 1024;

struct Rig {
    engine: Engine,
    log: Vec<Record>,
    triggers: Triggers,
    known: Triggers,
    revision: Revision,
    now: Millis,
    in_flight: Vec<(Ticket, Attempt)>,
    missed: u64,
}

impl Rig {
    fn new() -> Self {
        let mut engine = Engine::new(Arc::default(), &Budget::new(BUDGET, usize::MAX));
        engine.adopt(0, None);
        let (triggers, known) = Default::default();
        Self {
            engine,
            log: vec![],
            triggers,
            known,
            revision: 0,
            now: 1,
            in_flight: vec![],
            missed: 0,
        }
    }

    fn end(&self) -> Offset {
        self.log.last().map_or(0, |record| record.offset + 1)
    }

    /// Stores a revision in which the Trigger selects `kind` from the end of the log.
    fn define(&mut self, name: &str, kind: &str) {
        self.revision += 1;
        let delivery = Delivery {
            subscriber: Endpoint::default(),
            dead_letter_sink: Some(Endpoint::default()),
            retry: RetryPolicy { retries: 2, delay: Duration::from_secs(60), ..Default::default() },
            timeout: Duration::MAX,
            ..Delivery::default()
        };
        let fresh =
            TriggerRoute { uid: name.into(), delivery: Some(delivery), ..Default::default() };
        let mut route = self.triggers.get(name).map_or(fresh, |route| (**route).clone());
        let rule = Rule { attributes: [("type".into(), kind.into())].into(), ..Rule::default() };
        route.rules.push(RuleVersion { revision: self.revision, from: vec![self.end()], rule });
        self.triggers.insert(name.into(), Arc::new(route));
    }

    fn learn(&mut self) {
        let known = std::mem::replace(&mut self.known, self.triggers.clone());
        let update = Update::between(&known, &self.triggers, Arc::default(), self.revision);
        self.engine.update(update, self.now);
    }

    fn append(&mut self, kinds: &[&str]) {
        for kind in kinds {
            let event = Ok(EventBuilder::default().attribute("type", kind).build());
            self.log.push(Record { offset: self.end(), timestamp: 0, key: None, event });
        }
    }

    fn read(&self, offset: Offset) -> Batch {
        let records = self.log.iter().filter(|record| record.offset >= offset).take(50);
        let records: Vec<_> = records.cloned().collect();
        let start = offset.max(self.log[0].offset);
        Batch { start, next: records.last().map_or(offset, |last| last.offset + 1), records }
    }

    /// Runs until nothing is left but attempts and waits.
    fn run(&mut self) {
        while let Some(head) = self.engine.head(0).filter(|&head| head < self.end()) {
            self.engine.on_head(0, self.read(head));
        }
        loop {
            let mut actions = Vec::new();
            self.engine.poll(self.now, &mut actions);
            if actions.is_empty() {
                return;
            }
            for action in actions {
                match action {
                    Action::Attempt(ticket, attempt) => self.in_flight.push((ticket, attempt)),
                    Action::Lease { .. } => {}
                    Action::Read { offset, .. } => {
                        self.engine.on_read(0, Some(self.read(offset)), self.now);
                    }
                    Action::Missed { records, .. } => self.missed += records,
                    Action::Discarded { .. } | Action::FilterFailed { .. } => {
                        unreachable!("every record and filter is sound")
                    }
                }
            }
        }
    }

    /// Answers one Trigger's attempts until it makes no more, and returns them.
    fn answer(&mut self, name: &str, outcome: fn() -> Outcome) -> Vec<(Offset, Leg)> {
        let mut answered = Vec::new();
        let slot = self.engine.slots[name];
        loop {
            self.run();
            let attempts: Vec<_> =
                self.in_flight.extract_if(.., |(it, _)| it.slot == slot).collect();
            if attempts.is_empty() {
                return answered;
            }
            for (ticket, _) in attempts {
                answered.extend(ticket.positions.iter().map(|&(_, offset)| (offset, ticket.leg)));
                self.engine.on_outcome(&ticket, &outcome(), self.now);
            }
        }
    }

    fn deliver(&mut self, name: &str) -> Vec<Offset> {
        self.answer(name, || Outcome::Settled).into_iter().map(|(offset, _)| offset).collect()
    }

    fn restart(&mut self) {
        self.engine.mark_unsaved(0);
        let stored = self.engine.checkpoint(0, 0).unwrap().encode();
        self.engine = Engine::new(Arc::default(), &Budget::new(BUDGET, usize::MAX));
        (self.known, self.in_flight) = Default::default();
        self.learn();
        self.engine.adopt(0, Some(Checkpoint::decode(&stored).unwrap()));
    }
}

fn unavailable() -> Outcome {
    Outcome::Failed { failure: Box::<Failure>::default(), retryable: true, retry_after: None }
}

#[test]
fn a_stuck_lane_falls_behind_alone_and_rejoins_without_gap_or_repeat() {
    let mut rig = Rig::new();
    rig.define("stuck", "a");
    rig.define("healthy", "a");
    rig.learn();
    rig.append(&["a"; 2_000]);
    assert_eq!(rig.deliver("healthy"), Vec::from_iter(0..2_000));
    let stuck = &rig.engine.triggers[rig.engine.slots["stuck"]];
    assert!(stuck.lanes[&0].cursor.usage().loaded <= BUDGET / 8);
    assert_eq!(rig.deliver("stuck"), Vec::from_iter(0..2_000));
    assert_eq!(rig.engine.checkpoint(0, 0).unwrap().lanes, []);
}

#[test]
fn a_trigger_heard_of_late_starts_where_it_was_created() {
    let mut rig = Rig::new();
    rig.append(&["a"]);
    rig.define("late", "a");
    rig.append(&["a", "b", "a"]);
    rig.run();
    rig.learn();
    assert_eq!(rig.deliver("late"), [1, 3]);
}

#[test]
fn an_edit_heard_of_late_adds_only_what_the_old_filter_missed() {
    let mut rig = Rig::new();
    rig.define("edited", "a");
    rig.learn();
    rig.append(&["a", "b"]);
    rig.define("edited", "");
    rig.append(&["a", "b"]);
    assert_eq!(rig.deliver("edited"), [0, 2]);
    rig.restart();
    assert_eq!(rig.deliver("edited"), [3]);
}

#[test]
fn a_backlog_is_matched_by_the_filter_of_its_day() {
    let mut rig = Rig::new();
    rig.define("edited", "a");
    rig.append(&["a", "b"]);
    rig.define("edited", "b");
    rig.append(&["a", "b"]);
    rig.learn();
    assert_eq!(rig.deliver("edited"), [0, 3]);
}

#[test]
fn attempts_and_due_times_survive_restarts_on_every_leg() {
    let mut rig = Rig::new();
    rig.define("failing", "a");
    rig.learn();
    rig.append(&["a"]);
    let mut attempts = Vec::new();
    for minute in 0..7 {
        let made = rig.answer("failing", unavailable);
        attempts.extend(made.into_iter().map(|(_, leg)| (minute, leg)));
        rig.restart();
        rig.now += 60_001;
        if attempts.len() == 5 {
            break;
        }
    }
    let (subscriber, sink) = (Leg::Subscriber, Leg::DeadLetterSink);
    assert_eq!(attempts, [(0, subscriber), (1, subscriber), (3, subscriber), (3, sink), (4, sink)]);
    rig.now += 60_001;
    rig.run();
    assert_eq!(rig.in_flight[0].1.failure.as_ref().unwrap().attempts, 3);
}

#[test]
fn what_retention_removes_is_reported() {
    let mut rig = Rig::new();
    rig.define("slow", "a");
    rig.learn();
    rig.append(&["a"; 500]);
    rig.run();
    rig.log.drain(..400);
    rig.restart();
    assert_eq!(rig.deliver("slow"), Vec::from_iter(400..500));
    assert_eq!(rig.missed, 400);
}

#[test]
fn a_shorter_backoff_applies_to_what_already_waits() {
    let mut rig = Rig::new();
    rig.define("failing", "a");
    rig.learn();
    rig.append(&["a"]);
    assert_eq!(rig.answer("failing", unavailable).len(), 1);
    let route = Arc::make_mut(rig.triggers.get_mut("failing").unwrap());
    route.delivery.as_mut().unwrap().retry.delay = Duration::from_secs(1);
    rig.learn();
    assert_eq!(rig.deliver("failing"), [0; 0]);
    rig.now += 1_000;
    assert_eq!(rig.deliver("failing"), [0]);
}

#[test]
fn a_fallback_gets_what_a_late_edit_or_deletion_leaves_unclaimed() {
    let mut rig = Rig::new();
    rig.define("first", "a");
    rig.define("rest", "");
    Arc::make_mut(rig.triggers.get_mut("rest").unwrap()).rules[0].rule.claim.fallback = true;
    rig.learn();
    rig.append(&["a", "b"]);
    rig.define("first", "c");
    rig.append(&["a", "b"]);
    assert_eq!(rig.deliver("rest"), [1, 3]);
    rig.learn();
    assert_eq!(rig.deliver("rest"), [2]);

    rig.append(&["c"]);
    rig.define("first", "");
    let first = Arc::make_mut(rig.triggers.get_mut("first").unwrap());
    (first.deleted, first.delivery, first.rules[2].rule.matches_nothing) = (true, None, true);
    rig.append(&["c"]);
    assert_eq!(rig.deliver("rest"), [0; 0]);
    rig.restart();
    assert_eq!(rig.deliver("rest"), [5]);
}

fn refused() -> Outcome {
    let failure = Box::new(Failure { status: Some(400), ..Failure::default() });
    Outcome::Failed { failure, retryable: false, retry_after: None }
}

impl Rig {
    /// A Trigger for all events, with a delivery of the test's choosing and ample memory.
    fn with(change: impl FnOnce(&mut Delivery)) -> Self {
        let mut rig = Self::new();
        rig.engine = Engine::new(Arc::default(), &Budget::new(128 << 20, usize::MAX));
        rig.engine.adopt(0, None);
        rig.define("only", "");
        change(Arc::make_mut(rig.triggers.get_mut("only").unwrap()).delivery.as_mut().unwrap());
        rig.learn();
        rig
    }

    fn append_keyed(&mut self, keys: impl IntoIterator<Item = &'static str>) {
        for key in keys {
            self.append(&["a"]);
            self.log.last_mut().unwrap().key = Some(key.into());
        }
    }

    fn report(&mut self) -> TriggerReport {
        self.engine.mark_unsaved(0);
        self.engine.checkpoint(0, self.now).unwrap().report.triggers.pop().unwrap_or_default()
    }
}

#[test]
fn a_failing_key_is_one_entry_and_blocks_only_itself() {
    let mut rig = Rig::with(|delivery| delivery.order = Order::Key);
    rig.append_keyed(["bad"]);
    assert_eq!(rig.answer("only", unavailable).len(), 1);
    rig.append_keyed(["bad", "good"].repeat(1_000));
    assert_eq!(rig.deliver("only"), Vec::from_iter((2..=2_000).step_by(2)));
    assert_eq!(rig.engine.triggers[0].lanes[&0].cursor.len(), 1);
    assert_eq!(rig.report().backlog, 1_001);
    rig.restart();
    rig.now += 60_001;
    assert_eq!(rig.deliver("only"), Vec::from_iter([0].into_iter().chain((1..2_000).step_by(2))));
    assert_eq!(rig.report().backlog, 0);
}

#[test]
fn a_key_that_fails_on_what_a_late_edit_added_repeats_nothing() {
    let mut rig = Rig::with(|delivery| delivery.order = Order::Key);
    rig.define("only", "a");
    rig.learn();
    rig.define("only", "");
    rig.append(&["b", "b", "a"]);
    rig.log.iter_mut().for_each(|record| record.key = Some("key".into()));
    assert_eq!(rig.deliver("only"), [2]);
    rig.learn();
    assert_eq!(rig.answer("only", unavailable), [(0, Leg::Subscriber)]);
    rig.restart();
    rig.now += 60_001;
    assert_eq!(rig.deliver("only"), [0, 1]);
}

#[test]
fn an_unreachable_subscriber_is_probed_until_it_answers() {
    let mut rig = Rig::with(|_| {});
    rig.append(&["a"; 1_000]);
    let tried = rig.answer("only", unavailable).len();
    assert!((50..70).contains(&tried), "{tried}");
    assert_eq!(rig.report().hindrance, Some(Hindrance::Unreachable));
    for _ in 0..30 {
        rig.now += 1_000;
        assert_eq!(rig.answer("only", unavailable).len(), 1);
    }
    rig.now += 1_000;
    assert_eq!(rig.deliver("only").len(), 1_000 - tried - 30);
}

#[test]
fn a_flood_of_failures_is_spaced_out() {
    let mut rig = Rig::with(|delivery| delivery.dead_letter_sink = None);
    rig.append(&["a"; 8_000]);
    let refuse_all = |rig: &mut Rig| {
        let mut refusals = 0;
        loop {
            rig.run();
            let Some((ticket, _)) = rig.in_flight.pop() else { return refusals };
            let to_subscriber = ticket.leg == Leg::Subscriber;
            refusals += usize::from(to_subscriber);
            let outcome = if to_subscriber { refused() } else { Outcome::Settled };
            rig.engine.on_outcome(&ticket, &outcome, rig.now);
        }
    };
    assert!((4_096..4_200).contains(&refuse_all(&mut rig)));
    rig.now += 1_000;
    assert!((900..1_100).contains(&refuse_all(&mut rig)));
}

#[test]
fn concurrency_grows_with_success_and_falls_on_pushback() {
    let mut rig = Rig::with(|_| {});
    rig.append(&["a"; 5_000]);
    let mut round_trip = |status: Option<u16>| {
        rig.run();
        rig.now += 100;
        let in_flight = std::mem::take(&mut rig.in_flight);
        for (ticket, _) in &in_flight {
            let failure = Box::new(Failure { status, ..Failure::default() });
            let pushback = Outcome::Failed { failure, retryable: true, retry_after: None };
            let outcome = if status.is_some() { pushback } else { Outcome::Settled };
            rig.engine.on_outcome(ticket, &outcome, rig.now);
            rig.run();
        }
        rig.now += 1;
        in_flight.len()
    };
    assert_eq!([None; 4].map(&mut round_trip), [16, 32, 64, 128]);
    let after = [Some(429); 12].map(&mut round_trip);
    assert!(after[0] == 256 && after[1] == 128 && after[11] == 4, "{after:?}");
}

#[test]
fn a_rate_is_evenly_spaced_within_the_share() {
    let mut rig = Rig::with(|delivery| delivery.interval = Some(Duration::from_millis(100)));
    rig.append(&["a"; 100]);
    assert_eq!(rig.deliver("only"), [0; 0]);
    rig.engine.set_share(0, Some(Share { in_flight: 0, rate_parts: 500, until: 1_500 }), rig.now);
    let mut sent_at = Vec::new();
    for _ in 0..3_000 {
        sent_at.extend(rig.deliver("only").iter().map(|_| rig.now));
        rig.now += 1;
    }
    assert_eq!(sent_at.len(), 8, "{sent_at:?}");
    assert!(
        sent_at.windows(2).all(|pair| (195..=201).contains(&(pair[1] - pair[0]))),
        "{sent_at:?}"
    );
}

#[test]
fn a_batch_goes_when_it_is_full_or_has_waited() {
    let batching = Some(Batching { size: 4, wait: Duration::from_secs(1) });
    let mut rig = Rig::with(|it| (it.batching, it.order) = (batching, Order::Partition));
    rig.append(&["a"; 6]);
    assert_eq!(rig.deliver("only"), [0, 1, 2, 3]);
    rig.now += 1_000;
    assert_eq!(rig.deliver("only"), [4, 5]);
}
