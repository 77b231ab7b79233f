//! How fast attempts are made.

use std::time::Duration;

use switchyard_delivery::Failure;
use switchyard_model::progress::Hindrance;
use switchyard_model::{Batching, Order};

use super::rig::*;
use crate::engine::*;

#[test]
fn a_subscriber_that_hangs_on_a_backlog_is_unreachable() {
    for (events, hindrance) in [(3, None), (1_000, Some(Hindrance::Unreachable))] {
        let mut rig = Rig::with(|delivery| delivery.retry.retries = 100);
        rig.append(&vec!["a"; events]);
        for _ in 0..600 {
            rig.run();
            rig.now += 1_000;
            let timed_out = rig.in_flight.extract_if(.., |(it, _)| it.started + 30_000 <= rig.now);
            for (ticket, _) in timed_out {
                rig.engine.on_outcome(&ticket, &unavailable(), rig.now);
            }
        }
        assert_eq!(rig.report().hindrance, hindrance);
    }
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
fn steady_failures_of_many_triggers_share_one_allowance() {
    let mut rig = Rig::new();
    (0..10).for_each(|number| rig.define(&format!("t{number}"), "a"));
    rig.learn();
    // Each fails 500 times a second, which would be within the allowance if it were alone.
    let mut refusals_in_a_second = || {
        let mut refusals = 0;
        for _ in 0..100 {
            rig.append(&["a"; 5]);
            rig.now += 10;
            rig.run();
            while let Some((ticket, _)) = rig.in_flight.pop() {
                let to_subscriber = ticket.leg == Leg::Subscriber;
                refusals += usize::from(to_subscriber);
                let outcome = if to_subscriber { refused() } else { Outcome::Settled };
                rig.engine.on_outcome(&ticket, &outcome, rig.now);
                rig.run();
            }
        }
        refusals
    };
    let refusals = [(); 3].map(|()| refusals_in_a_second());
    assert!((900..1_100).contains(&refusals[2]), "{refusals:?}");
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

#[test]
fn events_for_a_kafka_sink_start_together_but_a_backlog_never_waits() {
    let mut rig = Rig::with(|delivery| {
        delivery.subscriber.sink = Some("sink".into());
        delivery.order = Order::Key;
    });
    let mut started_after = |pause, events, key: Option<&'static str>| {
        rig.now += pause;
        match key {
            Some(key) => rig.append_keyed(vec![key; events]),
            None => rig.append(&vec!["a"; events]),
        }
        rig.deliver("only").len()
    };
    assert_eq!(started_after(0, 1, None), 1, "the first after a lull");
    assert_eq!(started_after(99, 5, None), 0);
    assert_eq!(started_after(1, 0, None), 5, "when the time is up");
    assert_eq!(started_after(0, 31, None), 0);
    assert_eq!(started_after(0, 1, None), 32, "when there are enough");
    assert_eq!(started_after(0, 10, Some("k")), 9, "while others follow them");
    assert_eq!(started_after(100, 0, None), 1);
}
