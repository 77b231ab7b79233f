//! The metrics of deliveries.

mod requests;

use std::sync::{LazyLock, OnceLock};

use switchyard_telemetry::{Counter, CounterFamily, counter};

pub(crate) use self::requests::{InFlight, Timings};
use crate::sender::Sender;

pub const BY_TRIGGER: &[&str] = &["namespace", "broker", "trigger"];
pub const BY_KNATIVE_BROKER: &[&str] = &["kn_broker_namespace", "kn_broker_name"];
const BY_OUTCOME: &[&str] = &["namespace", "broker", "trigger", "outcome"];

static DELIVERIES: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter("switchyard_deliveries_total", "Events settled, by where they ended.", BY_OUTCOME)
});
static ATTEMPTS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter("switchyard_delivery_attempts_total", "Requests made to subscribers.", BY_OUTCOME)
});
static REPLIES: LazyLock<CounterFamily> =
    LazyLock::new(|| counter("switchyard_replies_total", "What became of replies.", BY_OUTCOME));
pub(crate) static SUBSCRIBER_CONNECTIONS: LazyLock<Counter> = LazyLock::new(|| {
    unlabelled("switchyard_subscriber_connections_total", "Connections opened for deliveries.")
});
pub(crate) static DNS_LOOKUPS: LazyLock<Counter> = LazyLock::new(|| {
    unlabelled("switchyard_dns_lookups_total", "Host names looked up for deliveries.")
});

fn unlabelled(name: &'static str, help: &'static str) -> Counter {
    counter(name, help, &[]).with_label_values::<&str>(&[])
}

#[derive(Clone, Copy)]
pub enum Tally {
    Delivered,
    SentToDeadLetterSink,
    StoredAsDeadLetter,
    Missed,
    Skipped,
    AttemptSucceeded,
    AttemptFailed,
    ReplyRouted,
    ReplyIgnored,
    ReplyNotAnEvent,
    ReplyMalformed,
}

const TALLIES: usize = Tally::ReplyMalformed as usize + 1;

impl Tally {
    fn series(self) -> (&'static CounterFamily, &'static str) {
        match self {
            Self::Delivered => (&DELIVERIES, "delivered"),
            Self::SentToDeadLetterSink => (&DELIVERIES, "dead_letter_sink"),
            Self::StoredAsDeadLetter => (&DELIVERIES, "dead_letter_store"),
            Self::Missed => (&DELIVERIES, "missed"),
            Self::Skipped => (&DELIVERIES, "skipped"),
            Self::AttemptSucceeded => (&ATTEMPTS, "success"),
            Self::AttemptFailed => (&ATTEMPTS, "failure"),
            Self::ReplyRouted => (&REPLIES, "routed"),
            Self::ReplyIgnored => (&REPLIES, "ignored"),
            Self::ReplyNotAnEvent => (&REPLIES, "not_an_event"),
            Self::ReplyMalformed => (&REPLIES, "malformed"),
        }
    }
}

/// One sender's counters. A series appears with its first count, so idle Triggers cost nothing.
#[derive(Default)]
pub(crate) struct Tallies([OnceLock<Counter>; TALLIES]);

impl Tallies {
    pub(crate) fn add(&self, tally: Tally, count: u64, sender: &Sender) {
        let counter = self.0[tally as usize].get_or_init(|| {
            let (family, outcome) = tally.series();
            let [namespace, broker, trigger] = labels_of(sender);
            family.with_label_values(&[namespace, broker, trigger, outcome])
        });
        counter.inc_by(count);
    }
}

/// The values of [`BY_TRIGGER`]. A source's Broker is empty.
fn labels_of(sender: &Sender) -> [&str; 3] {
    [&sender.namespace, sender.broker().map_or("", |broker| &broker.name), &sender.label]
}
