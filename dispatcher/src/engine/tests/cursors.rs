//! What lanes take, keep and read again.

use std::time::Duration;

use switchyard_model::progress::Hindrance;
use switchyard_model::{Order, RuleVersion};

use super::rig::*;
use crate::engine::*;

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
    rig.now += 1_001;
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
fn a_trigger_that_returns_gets_the_time_between_before_what_is_new() {
    let mut rig = Rig::with(|delivery| delivery.order = Order::Key);
    rig.append_keyed(["k"; 2]);
    rig.run();
    let change_last = |rig: &mut Rig, change: fn(&mut RuleVersion)| {
        rig.define("only", "a");
        rig.edit("only", |route| change(route.rules.last_mut().unwrap()));
    };
    change_last(&mut rig, |version| version.rule.matches_nothing = true);
    rig.append_keyed(["k"; 200]);
    rig.run();
    change_last(&mut rig, |version| version.from = vec![2]);
    assert_eq!(rig.report().backlog, 202);
    rig.append_keyed(["k"; 2]);
    assert_eq!(rig.deliver("only"), Vec::from_iter(0..204));
}

#[test]
fn a_hanging_key_with_many_followers_blocks_only_itself() {
    let mut rig = Rig::new();
    rig.define("only", "");
    rig.edit("only", |route| route.delivery.as_mut().unwrap().order = Order::Key);
    rig.append_keyed(["hangs"; 500]);
    rig.run();
    let hanging = std::mem::take(&mut rig.in_flight);
    assert_eq!(hanging.len(), 1);
    rig.append_keyed(["good"; 500]);
    assert_eq!(rig.deliver("only"), Vec::from_iter(500..1_000));
}

#[test]
fn a_paused_trigger_keeps_no_event_in_memory() {
    let mut rig = Rig::with(|delivery| delivery.order = Order::Partition);
    rig.append(&["a"; 10]);
    rig.run();
    rig.edit("only", |route| route.delivery.as_mut().unwrap().paused = true);
    assert_eq!(rig.deliver("only"), [0]);
    rig.now += 1_000;
    rig.run();
    assert_eq!(rig.engine.triggers[0].lanes[&0].cursor.usage().loaded, 0);
    rig.edit("only", |route| route.delivery.as_mut().unwrap().paused = false);
    assert_eq!(rig.deliver("only"), Vec::from_iter(1..10));
}

#[test]
fn a_backlog_that_cannot_be_read_is_reported_until_it_can() {
    let mut rig = Rig::with(|_| {});
    rig.append(&["a"; 100]);
    rig.run();
    rig.restart();
    rig.failing_reads = 1;
    rig.run();
    let report = rig.report();
    assert_eq!(report.hindrance, Some(Hindrance::Storage));
    assert_eq!(report.last_error.unwrap().1, "cannot read the backlog: a bad disk");
    rig.run();
    assert_eq!(rig.report().hindrance, None);
    assert_eq!(rig.deliver("only").len(), 100);
}

#[test]
fn a_new_destination_ends_waits_however_it_is_learnt() {
    for by_restart in [false, true] {
        let mut rig = Rig::with(|_| {});
        rig.append(&["a"]);
        assert_eq!(rig.answer("only", unavailable).len(), 1);
        let mut delivery = rig.triggers["only"].delivery.clone().unwrap();
        rig.edit("only", |route| route.delivery = None);
        rig.edit("only", |route| route.delivery = Some(delivery.clone()));
        assert_eq!(rig.deliver("only"), [0; 0]);
        rig.edit("only", |route| route.delivery = None);
        delivery.subscriber.url = "http://mended/".into();
        Arc::make_mut(rig.triggers.get_mut("only").unwrap()).delivery = Some(delivery);
        if by_restart {
            rig.restart()
        } else {
            rig.learn()
        }
        assert_eq!(rig.deliver("only"), [0]);
    }
}

#[test]
fn a_trigger_that_starts_nothing_leaves_its_backlog_in_the_log() {
    let mut rig = Rig::with(|_| {});
    for _ in 0..500 {
        rig.append(&["a"; 10]);
        rig.now += 10;
        rig.run();
    }
    assert!(rig.engine.triggers[0].lanes[&0].cursor.len() < 300);
    assert_eq!(rig.report().backlog, 5_000);
    assert_eq!(rig.deliver("only"), Vec::from_iter(0..5_000));
}
