//! Backlogs, as of each owned partition's last checkpoint. A replica speaks only for its own
//! partitions, so the sum over replicas counts nothing twice.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use switchyard_delivery::clock::{Millis, wall_time};
use switchyard_delivery::metrics::BY_TRIGGER;
use switchyard_model::progress::Report;
use switchyard_model::{TriggerRoute, Uid};
use switchyard_revisions::Routes;
use switchyard_telemetry::{Samples, computed_gauge};

static BROKERS: LazyLock<Mutex<Vec<Weak<Backlogs>>>> = LazyLock::new(|| {
    computed_gauge(
        "switchyard_trigger_backlog",
        "Events that a Trigger has not settled, in this replica's partitions.",
        BY_TRIGGER,
        || read(|_, backlog| Some(backlog?.events as f64)),
    );
    computed_gauge(
        "switchyard_trigger_oldest_age_seconds",
        "How long ago the oldest of a Trigger's unsettled events arrived.",
        BY_TRIGGER,
        || read(|_, backlog| Some(backlog?.age_in_seconds())),
    );
    computed_gauge("switchyard_trigger_paused", "1 for a paused Trigger.", BY_TRIGGER, || {
        read(|route, _| route.delivery.as_ref()?.paused.then_some(1.0))
    });
    Mutex::default()
});

/// The Triggers that have a backlog in one partition.
type Waiting = Arc<[(Uid, Backlog)]>;

/// One Broker's. Its series end when this is dropped.
pub(crate) struct Backlogs {
    routes: Routes,
    broker: Uid,
    partitions: Mutex<BTreeMap<u32, Waiting>>,
    /// Triggers that have been reported with a backlog, and so go on to report zero.
    shown: Mutex<HashSet<Uid>>,
}

#[derive(Clone, Copy, Default)]
struct Backlog {
    events: u64,
    oldest: Option<Millis>,
}

impl Backlog {
    fn age_in_seconds(self) -> f64 {
        self.oldest.map_or(0, |oldest| wall_time().saturating_sub(oldest)) as f64 / 1000.0
    }
}

impl Backlogs {
    pub(crate) fn new(routes: Routes, broker: Uid) -> Arc<Self> {
        let (partitions, shown) = Default::default();
        let backlogs = Arc::new(Self { routes, broker, partitions, shown });
        let mut brokers = BROKERS.lock();
        brokers.retain(|known| known.strong_count() > 0);
        brokers.push(Arc::downgrade(&backlogs));
        backlogs
    }

    pub(crate) fn update(&self, partition: u32, report: &Report) {
        let waiting = report.triggers.iter().filter(|it| it.backlog > 0).map(|it| {
            let oldest = it.oldest.filter(|&stored_at| stored_at > 0);
            (it.uid.clone(), Backlog { events: it.backlog, oldest })
        });
        let waiting = waiting.collect();
        self.partitions.lock().insert(partition, waiting);
    }

    pub(crate) fn release(&self, partition: u32) {
        self.partitions.lock().remove(&partition);
    }

    fn read(&self, measure: Measure) -> Samples {
        let table = self.routes.current();
        let Some(broker) = table.brokers().get(&self.broker) else { return Samples::new() };
        let partitions = self.partitions.lock().clone();
        let mut totals = HashMap::<&Uid, Backlog>::new();
        for (uid, part) in partitions.values().flat_map(|waiting| waiting.iter()) {
            let total = totals.entry(uid).or_default();
            total.events = total.events.saturating_add(part.events);
            total.oldest = total.oldest.into_iter().chain(part.oldest).min();
        }
        let triggers = table.triggers_of(&self.broker);
        let mut shown = self.shown.lock();
        shown.extend(totals.keys().copied().cloned());
        shown.retain(|uid| triggers.contains_key(uid));
        let sample = |route: &Arc<TriggerRoute>| {
            let total = || totals.get(&route.uid).copied().unwrap_or_default();
            let value = measure(route, shown.contains(&route.uid).then(total))?;
            Some((vec![route.namespace.clone(), broker.name.clone(), route.name.clone()], value))
        };
        triggers.values().filter(|route| !route.deleted).filter_map(sample).collect()
    }
}

type Measure = fn(&TriggerRoute, Option<Backlog>) -> Option<f64>;

fn read(measure: Measure) -> Samples {
    let brokers: Vec<_> = BROKERS.lock().iter().filter_map(Weak::upgrade).collect();
    // A worker that is ending may have the same labels as its successor, which comes later.
    let samples: BTreeMap<_, _> = brokers.iter().flat_map(|it| it.read(measure)).collect();
    samples.into_iter().collect()
}
