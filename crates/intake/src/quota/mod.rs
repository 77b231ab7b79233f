//! Quotas on what enters a namespace's Brokers and sinks. Each process keeps its own meters.

mod meter;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use dashmap::mapref::one::RefMut;
use switchyard_event::Event;
use switchyard_model::{Allowances, BrokerRoute, SinkRoute, TriggerRoute, Uid};
use switchyard_revisions::Routes;
use switchyard_storage::Storage;
use tokio::time::Instant;

pub use self::meter::Usage;
use self::meter::{Excess, Meter};

/// Replies and dead letters come of events that were accepted, so they have this many times the
/// room that senders have. Senders are thus refused before any delivery waits.
const OFFSPRING_SCALE: u32 = 2;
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
    /// If one event fits. The rest is owed.
    OnCredit,
    Always,
    Refund,
}

impl Quotas {
    pub fn new(storage: Arc<dyn Storage>, routes: Routes) -> Self {
        Self { storage, routes, namespaces: DashMap::new() }
    }

    /// Whether a request whose body is yet to be read could be admitted. It uses nothing up.
    pub fn check(&self, payer: Payer) -> Result<(), OverQuota> {
        self.meter(payer, Usage::default, Charge::Never).map(drop)
    }

    /// Counts all of the events, or none.
    pub fn admit(&self, payer: Payer, events: &[Event]) -> Result<Usage, OverQuota> {
        self.meter(payer, || usage_of(events), Charge::IfItFits)
    }

    /// Counts all of the events if one fits. It is for our own batches, which would otherwise
    /// wait for as long as senders of single events take the room as it comes.
    pub fn admit_on_credit(&self, payer: Payer, events: &[Event]) -> Result<Usage, OverQuota> {
        self.meter(payer, || usage_of(events), Charge::OnCredit)
    }

    /// Gives back what was admitted and then not stored.
    pub fn refund(&self, payer: Payer, usage: Usage) {
        _ = self.meter(payer, || usage, Charge::Refund);
    }

    /// Whether a Trigger that replies may make another attempt.
    pub fn check_replies(&self, broker: &BrokerRoute, by: &TriggerRoute) -> Result<(), OverQuota> {
        self.meter_replies(broker, by, Usage::default(), Charge::Never)
    }

    /// Counts replies whether or not they fit, as refusing one would repeat its delivery.
    pub fn charge_replies(
        &self,
        broker: &BrokerRoute,
        by: &TriggerRoute,
        replies: &[Event],
    ) -> Usage {
        let usage = usage_of(replies);
        _ = self.meter_replies(broker, by, usage, Charge::Always);
        usage
    }

    pub fn refund_replies(&self, broker: &BrokerRoute, by: &TriggerRoute, usage: Usage) {
        _ = self.meter_replies(broker, by, usage, Charge::Refund);
    }

    /// Whether the dead-letter store may grow. No rate applies to it.
    pub fn check_dead_letters(&self, broker: &BrokerRoute) -> Result<(), OverQuota> {
        let Some(quota) = &broker.quota else { return Ok(()) };
        let (namespace, own) = (quota.namespace.without_rates(), quota.broker.without_rates());
        let quota = Allowances { namespace, broker: own };
        let payer = (&*broker.namespace, Some(broker));
        self.meter_with(&quota, payer, Usage::default(), OFFSPRING_SCALE, Charge::Never)
    }

    /// A guest's replies use its own namespace's rates in place of its host's. They lie in the
    /// host's log all the same, so the host's limit on stored bytes holds.
    fn meter_replies(
        &self,
        broker: &BrokerRoute,
        trigger: &TriggerRoute,
        usage: Usage,
        charge: Charge,
    ) -> Result<(), OverQuota> {
        let at_host = broker.quota.as_deref().copied().map_or(Ok(()), |mut quota| {
            if trigger.namespace != broker.namespace {
                quota.namespace = quota.namespace.without_rates();
            }
            let payer = (&*broker.namespace, Some(broker));
            self.meter_with(&quota, payer, usage, OFFSPRING_SCALE, charge)
        });
        let at_home = trigger.guest_quota.as_ref().map_or(Ok(()), |quota| {
            self.meter_with(quota, (&trigger.namespace, None), usage, OFFSPRING_SCALE, charge)
        });
        at_host.and(at_home)
    }

    fn meter(
        &self,
        payer: Payer,
        usage: impl FnOnce() -> Usage,
        charge: Charge,
    ) -> Result<Usage, OverQuota> {
        let (quota, payer) = match payer {
            Payer::Broker(broker) => (&broker.quota, (&*broker.namespace, Some(broker))),
            Payer::Sink(sink) => (&sink.quota, (&*sink.namespace, None)),
        };
        let Some(quota) = quota else { return Ok(Usage::default()) };
        let usage = usage();
        self.meter_with(quota, payer, usage, 1, charge).map(|()| usage)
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
        let events = if charge == Charge::IfItFits { usage.events } else { 1 };
        let excesses = both.iter_mut().flatten().filter_map(|(scope, meter, allowance)| {
            let (wait, excess) = meter.excess(allowance, events, scale, now)?;
            Some(OverQuota { scope, excess, wait })
        });
        let over = excesses.max_by_key(|over| over.wait);
        for (_, meter, limits) in both.into_iter().flatten() {
            match (charge, &over) {
                (Charge::Always, _) | (Charge::IfItFits | Charge::OnCredit, None) => {
                    meter.charge(limits, usage);
                }
                (Charge::Refund, _) => meter.refund(limits, usage),
                _ => {}
            }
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
        let guests = table.triggers().values().filter(|trigger| trigger.guest_quota.is_some());
        let of_guests = guests.map(|guest| &guest.namespace);
        let present: HashSet<_> = of_brokers.chain(of_sinks).chain(of_guests).collect();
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
