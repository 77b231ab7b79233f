//! The one way into a Broker's log, for the ingress and for replies.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use switchyard_event::{Event, FieldKind};
use switchyard_storage::{NewRecord, Storage, StorageError};
use switchyard_telemetry::{CounterFamily, counter, metrics_enabled, trace};

use crate::sources::Sources;
use crate::traces::Appending;
use crate::{BrokerRoute, Routes};

/// How many more events the reply chain may hold, this one included.
pub const HOPS_LEFT: &str = "knativebrokerttl";
pub(crate) const SOURCE_ID: &str = "sourceid";
/// The note on an event whose `sourceid` is ours and not its sender's.
pub const SOURCE_ID_NOTE: &str = "sourceidsupplied";
/// The note on a redriven dead letter: `namespace/name` of the one Trigger that gets it.
pub const ADDRESSEE_NOTE: &str = "redriven-to";
const ARRIVAL_TIME: &str = "knativearrivaltime";

/// The most that one event's attributes and passed headers may take, in bytes.
pub const MAX_FIELD_BYTES: usize = 64 * 1024;

/// The size of record that a Broker's log must take. Kafka frames each field more loosely than
/// [`Event`] does, hence the factor.
pub fn record_limit(max_event_size: usize) -> usize {
    max_event_size.saturating_add(2 * MAX_FIELD_BYTES)
}

/// The same for a dead-letter store, whose records also say what went wrong.
pub fn dead_letter_limit(max_event_size: usize) -> usize {
    record_limit(max_event_size).saturating_add(MAX_FIELD_BYTES)
}

static PRODUCED: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_events_produced_total",
        "Events stored in a Broker's log.",
        &["namespace", "broker", "topic", "partition"],
    )
});

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    TooLarge(String),
    #[error("the reply chain reached its hop limit ({HOPS_LEFT} expired)")]
    HopLimit,
    #[error(transparent)]
    Storage(StorageError),
}

#[derive(Clone)]
pub struct Intake(Arc<Shared>);

struct Shared {
    storage: Arc<dyn Storage>,
    routes: Routes,
    max_event_size: usize,
    quotas: crate::Quotas,
}

impl Intake {
    pub fn new(storage: Arc<dyn Storage>, routes: Routes, max_event_size: usize) -> Self {
        let quotas = crate::Quotas::new(storage.clone(), routes.clone());
        Self(Arc::new(Shared { quotas, storage, routes, max_event_size }))
    }

    /// Callers consult these first, as each has its own way to wait or refuse.
    pub fn quotas(&self) -> &crate::Quotas {
        &self.0.quotas
    }

    /// The most data that one event may carry, in bytes.
    pub fn max_event_size(&self) -> usize {
        self.0.max_event_size
    }

    /// Stamps and stores the events. If one is refused, none is stored.
    pub async fn accept(&self, broker: &BrokerRoute, events: Vec<Event>) -> Result<(), Refusal> {
        if events.is_empty() {
            return Ok(());
        }
        let arrival = jiff::Timestamp::now().to_string();
        let mut records: Vec<_> = self.0.routes.with_current(|table| {
            let sources = table.sources_of(&broker.uid);
            let record = |event| {
                check_size(event, self.0.max_event_size)?;
                stamp(event, broker, sources, &arrival)
            };
            events.iter().map(record).collect::<Result<_, _>>()
        })?;
        drop(events);
        let appending = trace::is_on().then(|| Appending::start(broker, &mut records));
        let stored = self.0.storage.append(&broker.log, records).await;
        if let Some(appending) = appending {
            appending.end(stored.as_ref().err());
        }
        let partitions = stored.map_err(|error| match error {
            StorageError::TooLarge(_) => Refusal::TooLarge(error.to_string()),
            error => Refusal::Storage(error),
        })?;
        if metrics_enabled() {
            count_produced(broker, partitions);
        }
        Ok(())
    }
}

fn count_produced(broker: &BrokerRoute, mut partitions: Vec<u32>) {
    partitions.sort_unstable();
    for same in partitions.chunk_by(u32::eq) {
        let labels = [&*broker.namespace, &broker.name, broker.topic(), &same[0].to_string()];
        PRODUCED.with_label_values(&labels).inc_by(same.len() as u64);
    }
}

pub(crate) fn check_size(event: &Event, max_event_size: usize) -> Result<(), Refusal> {
    let parts = [
        ("data", event.data().map_or(0, Bytes::len), max_event_size),
        ("attributes", event.packed_fields().len(), MAX_FIELD_BYTES),
    ];
    match parts.into_iter().find(|(_, size, limit)| size > limit) {
        Some((part, size, limit)) => Err(Refusal::TooLarge(format!(
            "the event has {size} bytes of {part}, over the limit of {limit}"
        ))),
        None => Ok(()),
    }
}

fn stamp(
    event: &Event,
    broker: &BrokerRoute,
    sources: Option<&Sources>,
    arrival: &str,
) -> Result<NewRecord, Refusal> {
    let max_hops = i64::from(broker.max_hops);
    let hops_left = match event.attribute(HOPS_LEFT).and_then(|hops| hops.parse::<i64>().ok()) {
        Some(hops) => hops.saturating_sub(1).min(max_hops),
        None => max_hops,
    };
    if hops_left <= 0 {
        return Err(Refusal::HopLimit);
    }
    let mut stamped = event.without([HOPS_LEFT, ARRIVAL_TIME, ADDRESSEE_NOTE]);
    stamped.attribute(ARRIVAL_TIME, arrival).number(HOPS_LEFT, hops_left);
    if let Some(sources) = sources
        && event.attribute(SOURCE_ID).is_none()
        && let Some(uid) = event.attribute("source").and_then(|source| sources.id_of(source))
    {
        stamped.attribute(SOURCE_ID, uid).note(SOURCE_ID_NOTE, "true");
    }
    let event = stamped.build();
    let key = event.field(FieldKind::Attribute, &broker.partition_by);
    Ok(NewRecord { key: key.map(|key| event.packed_fields().slice_ref(key)), event })
}

#[cfg(test)]
mod tests {
    use switchyard_event::EventBuilder;

    use super::*;

    fn stamped(name: &str, value: &str) -> Result<NewRecord, Refusal> {
        let broker =
            BrokerRoute { max_hops: 10, partition_by: "host".into(), ..Default::default() };
        stamp(&EventBuilder::default().attribute(name, value).build(), &broker, None, "now")
    }

    #[test]
    fn hops_count_down_from_the_brokers_limit() {
        for (given, left) in [("junk", "10"), ("5", "4"), ("2", "1"), ("9999", "10")] {
            let record = stamped(HOPS_LEFT, given).unwrap();
            assert_eq!(record.event.attribute(HOPS_LEFT), Some(left), "{given}");
        }
        for given in ["1", "0", "-9223372036854775808"] {
            assert!(matches!(stamped(HOPS_LEFT, given), Err(Refusal::HopLimit)), "{given}");
        }
    }

    #[test]
    fn a_listed_source_gets_its_objects_uid_unless_the_event_has_one() {
        let source = Some(crate::Source {
            uid: "u".into(),
            names: vec!["/ping".into()],
            ..Default::default()
        });
        let rule = crate::Rule { source, ..Default::default() };
        let rules = vec![crate::RuleVersion { rule, ..Default::default() }];
        let mut sources = Sources::default();
        sources.add(&crate::TriggerRoute { rules, ..Default::default() });
        let broker = BrokerRoute { max_hops: 1, ..Default::default() };
        for (source, own, expected) in
            [("/ping", None, Some("u")), ("/ping", Some("v"), Some("v")), ("/pong", None, None)]
        {
            let mut event = EventBuilder::default();
            if let Some(own) = own {
                event.attribute(SOURCE_ID, own);
            }
            let event = event.attribute("source", source).build();
            let record = stamp(&event, &broker, Some(&sources), "now").unwrap();
            assert_eq!(record.event.attribute(SOURCE_ID), expected);
            assert_eq!(record.event.note(SOURCE_ID_NOTE).is_some(), expected != own);
        }
    }

    #[test]
    fn the_arrival_time_is_ours() {
        let record = stamped(ARRIVAL_TIME, "yesterday").unwrap();
        assert_eq!(record.event.attribute(ARRIVAL_TIME), Some("now"));
    }

    #[test]
    fn the_chosen_attribute_is_the_key() {
        assert_eq!(stamped("host", "a").unwrap().key.as_deref(), Some(&b"a"[..]));
        assert_eq!(stamped("partitionkey", "a").unwrap().key, None);
    }
}
