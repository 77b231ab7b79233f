//! Quotas, as annotations on a Namespace or a Broker and as the operator's defaults.

use std::time::Duration;

use bytesize::ByteSize;

use crate::annotations::{Annotations, number};
use crate::error::hint;
use crate::{FieldError, ObjectMeta};

const PREFIX: &str = "switchyard.dev/";
/// In events per second.
const MIN_RATE: f64 = 0.001;
const MAX_RATE: f64 = 1_000_000.0;

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    /// The time between events that the rate limit comes to.
    pub event_interval: Option<Duration>,
    pub bytes_per_second: Option<u64>,
    pub stored_bytes: Option<u64>,
    pub triggers: Option<u64>,
    pub filter_cost: Option<u64>,
    // Only a namespace has these.
    pub brokers: Option<u64>,
    pub sinks: Option<u64>,
    pub sources: Option<u64>,
    /// Here `None` is the controller's default.
    pub route_bytes: Option<u64>,
}

/// What the operator's flags set.
#[derive(Clone, Copy, Debug, Default)]
pub struct DefaultQuotas {
    pub namespace: Quota,
    pub broker: Quota,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaScope {
    Namespace,
    Broker,
}

impl Quota {
    pub fn of_namespace(metadata: &ObjectMeta) -> Result<Self, Vec<FieldError>> {
        let mut annotations = Annotations::of(metadata);
        let quota = Self::read(&mut annotations, QuotaScope::Namespace);
        annotations.finish("Namespace", quota)
    }

    /// Takes an invalid annotation for an absent one: the Broker's settings report it.
    pub fn of_broker(metadata: &ObjectMeta) -> Self {
        Self::read(&mut Annotations::of(metadata), QuotaScope::Broker)
    }

    /// Reads `NAME=VALUE,...`, where the names are the annotations' without their prefix.
    pub fn parse(text: &str, scope: QuotaScope) -> Result<Self, String> {
        let mut metadata = ObjectMeta::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, value) =
                entry.split_once('=').ok_or(format!("expected NAME=VALUE, found {entry:?}"))?;
            let key = format!("{PREFIX}{}", name.trim());
            if metadata.annotations.insert(key, value.to_owned()).is_some() {
                return Err(format!("{name:?} is given twice"));
            }
        }
        let mut annotations = Annotations::of(&metadata);
        let quota = Self::read(&mut annotations, scope);
        let known = &annotations.known;
        let mut names = metadata.annotations.keys().map(|key| &key[PREFIX.len()..]);
        if let Some(name) = names.find(|name| !known.contains(name)) {
            return Err(format!("{name:?} is not a {scope:?} quota{}", hint(name, known)));
        }
        annotations.problems.finish(quota).map_err(|errors| errors[0].message.clone())
    }

    pub(crate) fn read(annotations: &mut Annotations, scope: QuotaScope) -> Self {
        let mut quota = Self {
            event_interval: annotations.read("switchyard.dev/rate-limit", interval),
            bytes_per_second: annotations.read("switchyard.dev/byte-rate-limit", size),
            stored_bytes: annotations.read("switchyard.dev/max-stored-bytes", size),
            triggers: annotations.read("switchyard.dev/max-triggers", count),
            filter_cost: annotations.read("switchyard.dev/max-filter-cost", count),
            ..Self::default()
        };
        if scope == QuotaScope::Namespace {
            quota.brokers = annotations.read("switchyard.dev/max-brokers", count);
            quota.sinks = annotations.read("switchyard.dev/max-sinks", count);
            quota.sources = annotations.read("switchyard.dev/max-sources", count);
            quota.route_bytes = annotations.read("switchyard.dev/max-route-bytes", size);
        }
        quota
    }

    /// With `defaults` wherever it sets nothing.
    pub fn or(self, defaults: Self) -> Self {
        let event_interval = self.event_interval.or(defaults.event_interval);
        Self { event_interval, ..self.combine(defaults, Option::or) }
    }

    /// The stricter of the two, limit by limit.
    pub fn within(self, ceiling: Self) -> Self {
        let event_interval = self.event_interval.max(ceiling.event_interval);
        Self { event_interval, ..self.combine(ceiling, |a, b| a.into_iter().chain(b).min()) }
    }

    fn combine(self, other: Self, pick: fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            event_interval: None,
            bytes_per_second: pick(self.bytes_per_second, other.bytes_per_second),
            stored_bytes: pick(self.stored_bytes, other.stored_bytes),
            triggers: pick(self.triggers, other.triggers),
            filter_cost: pick(self.filter_cost, other.filter_cost),
            brokers: pick(self.brokers, other.brokers),
            sinks: pick(self.sinks, other.sinks),
            sources: pick(self.sources, other.sources),
            route_bytes: pick(self.route_bytes, other.route_bytes),
        }
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    let rate = text.trim().parse().ok().filter(|rate| (MIN_RATE..=MAX_RATE).contains(rate));
    rate.map(|rate: f64| Duration::from_secs_f64(rate.recip())).ok_or_else(|| {
        format!("{text:?} is not a number of events per second from {MIN_RATE} to {MAX_RATE}")
    })
}

fn size(text: &str) -> Result<u64, String> {
    let bytes = text.trim().parse().ok().map(|size: ByteSize| size.as_u64());
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| {
        format!("{text:?} is not a number of bytes above 0, such as `500000` or `10MiB`")
    })
}

fn count(text: &str) -> Result<u64, String> {
    number(text, 0..=u32::MAX.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(text: &str) -> Quota {
        Quota::parse(text, QuotaScope::Namespace).unwrap()
    }

    #[test]
    fn a_default_gives_way_and_a_ceiling_does_not() {
        let operator = quota("rate-limit=10, max-triggers=5, max-stored-bytes=1Ki");
        let given = quota("rate-limit=100,max-triggers=2,byte-rate-limit=1MB");
        let rest = "max-triggers=2,max-stored-bytes=1024,byte-rate-limit=1000000";
        assert_eq!(given.or(operator), quota(&format!("rate-limit=100,{rest}")));
        assert_eq!(given.within(operator), quota(&format!("rate-limit=10,{rest}")));
        assert_eq!(quota(""), Quota::default());
    }

    #[test]
    fn a_slip_is_named() {
        for (text, cause) in [
            ("rate-limit", "expected NAME=VALUE"),
            ("rate-limit=0", "events per second"),
            ("rate-limit=NaN", "events per second"),
            ("rate-limt=1", "`rate-limit`"),
            ("rate-limit=1,rate-limit=2", "twice"),
            ("byte-rate-limit=0", "above 0"),
            ("max-stored-bytes=lots", "10MiB"),
            ("max-triggers=-1", "whole number"),
            ("max-brokers=1", "not a Broker quota"),
        ] {
            let error = Quota::parse(text, QuotaScope::Broker).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
