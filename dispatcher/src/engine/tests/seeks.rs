//! Replays and skips.

use switchyard_model::MoveKind::{Replay, Skip};
use switchyard_model::Order;

use super::rig::{Rig, unavailable};

fn pause(rig: &mut Rig, name: &str, paused: bool) {
    rig.edit(name, |route| route.delivery.as_mut().unwrap().paused = paused);
}

#[test]
fn a_replay_goes_by_todays_filter_to_one_trigger_once_across_restarts() {
    let mut rig = Rig::new();
    rig.define("one", "a");
    rig.define("other", "b");
    rig.learn();
    rig.append(&["a", "b", "a", "b", "b"]);
    assert_eq!((rig.deliver("one"), rig.deliver("other")), (vec![0, 2], vec![1, 3, 4]));
    rig.define("one", "b");
    rig.command("one", Replay, 0..4);
    rig.command("one", Replay, 3..5);
    rig.run();
    rig.restart();
    assert_eq!(rig.deliver("one"), [1, 3, 3, 4]);
    rig.restart();
    assert_eq!((rig.deliver("one"), rig.deliver("other")), (vec![], vec![]));
}

#[test]
fn an_ordered_trigger_gets_its_replay_before_its_backlog_and_that_only_once() {
    let mut rig = Rig::with(|delivery| delivery.order = Order::Partition);
    rig.append(&["a"; 3]);
    assert_eq!(rig.deliver("only"), [0, 1, 2]);
    pause(&mut rig, "only", true);
    rig.append(&["a"; 2]);
    rig.run();
    rig.command("only", Replay, 1..5);
    assert_eq!(rig.report().backlog, 4);
    pause(&mut rig, "only", false);
    assert_eq!(rig.deliver("only"), [1, 2, 3, 4]);
}

#[test]
fn a_skip_counts_retries_backlog_and_unmatched_records_even_while_paused() {
    let mut rig = Rig::new();
    rig.define("one", "a");
    rig.learn();
    rig.append(&["a", "b"]);
    rig.answer("one", unavailable);
    pause(&mut rig, "one", true);
    rig.append(&["a", "b"].repeat(100));
    rig.run();
    rig.append(&["a", "a"]);
    rig.command("one", Skip, 0..203);
    rig.restart();
    rig.run();
    assert_eq!((rig.skipped, rig.report().backlog), (101, 1));
    let skips = rig.engine.partitions[&0].seeks.values().next().unwrap().skips.clone();
    assert_eq!((skips.events, skips.covered), (102, 0..203));
    pause(&mut rig, "one", false);
    assert_eq!(rig.deliver("one"), [203]);
}

#[test]
fn a_skip_ends_earlier_replays_and_a_later_one_brings_back_what_it_skipped() {
    let mut rig = Rig::with(|delivery| delivery.paused = true);
    rig.append(&["a"; 3]);
    rig.run();
    rig.command("only", Skip, 0..3);
    rig.command("only", Replay, 0..3);
    rig.command("only", Skip, 0..3);
    rig.command("only", Replay, 1..3);
    pause(&mut rig, "only", false);
    assert_eq!(rig.deliver("only"), [1, 2]);
    assert_eq!(rig.skipped, 6);
}
