//! The dispatcher's metrics.

mod backlogs;
mod matching;
mod requests;

use std::sync::{LazyLock, OnceLock};

use switchyard_model::{BrokerRoute, TriggerRoute};
use switchyard_telemetry::{Counter, CounterFamily, counter};

pub(crate) use self::backlogs::Backlogs;
pub(crate) use self::matching::Matches;
pub(crate) use self::requests::Timings;

const BY_TRIGGER: &[&str] = &["namespace", "broker", "trigger"];
const BY_KNATIVE_BROKER: &[&str] = &["kn_broker_namespace", "kn_broker_name"];
const BY_OUTCOME: &[&str] = &["namespace", "broker", "trigger", "outcome"];

static DELIVERIES: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter("switchyard_deliveries_total", "Events settled, by where they ended.", BY_OUTCOME)
});
static ATTEMPTS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter("switchyard_delivery_attempts_total", "Requests made to subscribers.", BY_OUTCOME)
});
static REPLIES: LazyLock<CounterFamily> =
    LazyLock::new(|| counter("switchyard_replies_total", "What became of replies.", BY_OUTCOME));
static FILTER_ERRORS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_filter_errors_total",
        "Events on which a Trigger's filter could not be evaluated.",
        BY_TRIGGER,
    )
});
static DISCARDED: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_discarded_records_total",
        "Records on a Broker's topic that are not CloudEvents.",
        &["namespace", "broker"],
    )
});
static DISCARDED_FOR_KNATIVE: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "kn_eventing_kafka_discarded_events_total",
        "Records on a Broker's topic that are not CloudEvents.",
        BY_KNATIVE_BROKER,
    )
});
static CUTS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_log_truncations_total",
        "Times that Kafka was found to have lost the newest records of a Broker's partition.",
        &["namespace", "broker"],
    )
});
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
pub(crate) enum Tally {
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

/// One Trigger's counters. A series appears with its first count, so idle Triggers cost nothing.
#[derive(Default)]
pub(crate) struct Tallies([OnceLock<Counter>; TALLIES]);

impl Tallies {
    pub(crate) fn add(&self, tally: Tally, count: u64, broker: &BrokerRoute, route: &TriggerRoute) {
        let counter = self.0[tally as usize].get_or_init(|| {
            let (family, outcome) = tally.series();
            family.with_label_values(&[&route.namespace, &broker.name, &route.name, outcome])
        });
        counter.inc_by(count);
    }
}

pub(crate) fn count_discarded(broker: &BrokerRoute) {
    for family in [&DISCARDED, &DISCARDED_FOR_KNATIVE] {
        family.with_label_values(&[&broker.namespace, &broker.name]).inc();
    }
}

pub(crate) fn count_cuts(broker: &BrokerRoute, cuts: u64) {
    CUTS.with_label_values(&[&broker.namespace, &broker.name]).inc_by(cuts);
}

pub(crate) fn count_filter_errors(broker: &BrokerRoute, route: &TriggerRoute, events: u64) {
    FILTER_ERRORS.with_label_values(&[&route.namespace, &broker.name, &route.name]).inc_by(events);
}
