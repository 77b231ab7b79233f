//! Quotas on what enters a namespace's Brokers and sinks. Each process keeps its own meters.

mod meter;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use dashmap::mapref::one::RefMut;
use serde::{Deserialize, Serialize};
use switchyard_event::Event;
use switchyard_resources::Quota;
use switchyard_storage::Storage;
use tokio::time::Instant;

use self::meter::{Excess, Meter, Usage};
use crate::{BrokerRoute, Routes, SinkRoute, Uid};

/// Replies and dead letters come of events that were accepted, so they have this many times the
/// room that senders have. Senders are thus refused before any delivery waits.
const OFFSPRING_SCALE: u32 = 2;
/// A source appends this part of a second's allowance at a time, which leaves turns for senders.
const PORTIONS: f64 = 10.0;

/// Stored in revisions, as JSON: add fields with defaults, and never rename one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allowances {
    /// Shared with all else in the namespace.
    pub namespace: Allowance,
    pub broker: Allowance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allowance {
    pub event_interval: Option<Duration>,
    pub bytes_per_second: Option<u64>,
    pub stored_bytes: Option<u64>,
}

impl Allowances {
    /// `None` if neither limits events.
    pub fn of(namespace: Quota, broker: Quota) -> Option<Arc<Self>> {
        let allowance = |Quota { event_interval, bytes_per_second, stored_bytes, .. }| Allowance {
            event_interval,
            bytes_per_second,
            stored_bytes,
        };
        let both = Self { namespace: allowance(namespace), broker: allowance(broker) };
        (both != Self::default()).then(|| Arc::new(both))
    }

    /// The events and the bytes at which a source closes a batch.
    pub fn portion(&self) -> (usize, usize) {
        let least = |rate: fn(&Allowance) -> Option<f64>| {
            let rates = [&self.namespace, &self.broker].into_iter().filter_map(rate);
            (rates.fold(f64::MAX, f64::min) / PORTIONS).ceil() as usize
        };
        (least(Allowance::events_per_second), least(|it| Some(it.bytes_per_second? as f64)))
    }
}

impl Allowance {
    fn events_per_second(&self) -> Option<f64> {
        self.event_interval.map(|interval| interval.as_secs_f64().recip())
    }
}

/// Whose quotas an event counts against.
#[derive(Clone, Copy)]
pub enum Payer<'a> {
    Broker(&'a BrokerRoute),
    Sink(&'a SinkRoute),
}

#[derive(Debug, thiserror::Error)]
#[error("the {scope} is over its quota of {excess}")]
pub struct OverQuota {
    scope: &'static str,
    excess: Excess,
    /// Until there is room, unless others take it.
    pub wait: Duration,
}

pub struct Quotas {
    storage: Arc<dyn Storage>,
    routes: Routes,
    /// Only those with a quota, and no more than there are routes.
    namespaces: DashMap<String, Meters>,
}

#[derive(Default)]
struct Meters {
    own: Meter,
    brokers: HashMap<Uid, Meter>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Charge {
    Never,
    IfItFits,
    Always,
}

impl Quotas {
    pub(crate) fn new(storage: Arc<dyn Storage>, routes: Routes) -> Self {
        Self { storage, routes, namespaces: DashMap::new() }
    }

    /// Whether a request whose body is yet to be read could be admitted. It uses nothing up.
    pub fn check(&self, payer: Payer, body_bytes: usize) -> Result<(), OverQuota> {
        self.meter(payer, || Usage { events: 1, bytes: body_bytes }, 1, Charge::Never)
    }

    /// Counts all of the events, or none.
    pub fn admit(&self, payer: Payer, events: &[Event]) -> Result<(), OverQuota> {
        self.meter(payer, || usage_of(events), 1, Charge::IfItFits)
    }

    /// Whether a Trigger that replies may make another attempt.
    pub fn check_replies(&self, broker: &BrokerRoute) -> Result<(), OverQuota> {
        let usage = || Usage { events: 1, bytes: 1 };
        self.meter(Payer::Broker(broker), usage, OFFSPRING_SCALE, Charge::Never)
    }

    /// Counts replies whether or not they fit, as refusing one would repeat its delivery.
    pub fn charge_replies(&self, broker: &BrokerRoute, replies: &[Event]) {
        _ = self.meter(Payer::Broker(broker), || usage_of(replies), 1, Charge::Always);
    }

    /// Whether the dead-letter store may grow. No rate applies to it.
    pub fn check_dead_letters(&self, broker: &BrokerRoute) -> Result<(), OverQuota> {
        let Some(quota) = &broker.quota else { return Ok(()) };
        let stored = |it: Allowance| Allowance { stored_bytes: it.stored_bytes, ..<_>::default() };
        let quota = Allowances { namespace: stored(quota.namespace), broker: stored(quota.broker) };
        let payer = (&*broker.namespace, Some(broker));
        self.meter_with(&quota, payer, Usage::default(), OFFSPRING_SCALE, Charge::Never)
    }

    fn meter(
        &self,
        payer: Payer,
        usage: impl FnOnce() -> Usage,
        scale: u32,
        charge: Charge,
    ) -> Result<(), OverQuota> {
        let (quota, payer) = match payer {
            Payer::Broker(broker) => (&broker.quota, (&*broker.namespace, Some(broker))),
            Payer::Sink(sink) => (&sink.quota, (&*sink.namespace, None)),
        };
        quota.as_ref().map_or(Ok(()), |quota| self.meter_with(quota, payer, usage(), scale, charge))
    }

    fn meter_with(
        &self,
        quota: &Allowances,
        (namespace, broker): (&str, Option<&BrokerRoute>),
        usage: Usage,
        scale: u32,
        charge: Charge,
    ) -> Result<(), OverQuota> {
        let mut meters = self.meters_of(namespace);
        let (Meters { own, brokers }, now) = (&mut *meters, Instant::now());
        if quota.namespace.stored_bytes.is_some() {
            own.measure(now, || self.stored_in(namespace));
        }
        let of_broker = broker.map(|broker| {
            if !brokers.contains_key(&broker.uid) {
                let table = self.routes.current();
                brokers.retain(|uid, _| table.brokers().contains_key(uid));
            }
            let meter = brokers.entry(broker.uid.clone()).or_default();
            if quota.broker.stored_bytes.is_some() {
                meter.measure(now, || self.stored_by(broker));
            }
            ("Broker", meter, &quota.broker)
        });
        let mut both = [Some(("namespace", own, &quota.namespace)), of_broker];
        let excesses = both.iter_mut().flatten().filter_map(|(scope, meter, allowance)| {
            let (wait, excess) = meter.excess(allowance, usage, scale, now)?;
            Some(OverQuota { scope, excess, wait })
        });
        let over = excesses.max_by_key(|over| over.wait);
        if charge == Charge::Always || (charge == Charge::IfItFits && over.is_none()) {
            both.into_iter().flatten().for_each(|(_, meter, limits)| meter.charge(limits, usage));
        }
        over.map_or(Ok(()), Err)
    }

    fn meters_of(&self, namespace: &str) -> RefMut<'_, String, Meters> {
        if let Some(meters) = self.namespaces.get_mut(namespace) {
            return meters;
        }
        let table = self.routes.current();
        let of_brokers = table.brokers().values().map(|broker| &broker.namespace);
        let of_sinks = table.sinks().values().map(|sink| &sink.namespace);
        let present: HashSet<_> = of_brokers.chain(of_sinks).collect();
        self.namespaces.retain(|namespace, _| present.contains(namespace));
        self.namespaces.entry(namespace.to_owned()).or_default()
    }

    fn stored_in(&self, namespace: &str) -> u64 {
        let table = self.routes.current();
        let brokers = table.brokers().values().filter(|broker| broker.namespace == namespace);
        brokers.map(|broker| self.stored_by(broker)).sum()
    }

    fn stored_by(&self, broker: &BrokerRoute) -> u64 {
        self.storage.stored_bytes(&broker.log)
            + self.storage.stored_bytes(&broker.dead_letters.name)
    }
}

fn usage_of(events: &[Event]) -> Usage {
    Usage { events: events.len(), bytes: events.iter().map(Event::size).sum() }
}
