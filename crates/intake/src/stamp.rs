//! What a Broker adds to an event as it stores it.

use switchyard_event::{Event, FieldKind};
use switchyard_filter::address_of;
use switchyard_model::{
    ADDRESSEE_NOTE, BrokerRoute, HOPS_LEFT, NewRecord, RoutingTable, SOURCE_ID, SOURCE_ID_NOTE,
    TriggerRoute,
};

use crate::{Origin, Refusal};

const ARRIVAL_TIME: &str = "knativearrivaltime";

pub(crate) fn records(
    table: &RoutingTable,
    broker: &BrokerRoute,
    origin: Origin<'_>,
    events: &[Event],
) -> Result<Vec<NewRecord>, Refusal> {
    let arrival = jiff::Timestamp::now().to_string();
    let record = |event| {
        let mut event = match origin {
            Origin::Redrive { trigger } => addressed(event, broker, trigger),
            _ => arrived(event, table, broker, &arrival)?,
        };
        if let Some(key) = &broker.note_key {
            event = key.prove(event);
        }
        let key = event.field(FieldKind::Attribute, &broker.partition_by);
        Ok(NewRecord { key: key.map(|key| event.packed_fields().slice_ref(key)), event })
    };
    events.iter().map(record).collect()
}

fn arrived(
    event: &Event,
    table: &RoutingTable,
    broker: &BrokerRoute,
    arrival: &str,
) -> Result<Event, Refusal> {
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
    if let Some(uid) = event.attribute("source").and_then(|it| table.source_id(&broker.uid, it))
        && event.attribute(SOURCE_ID).is_none()
    {
        stamped.attribute(SOURCE_ID, uid).note(SOURCE_ID_NOTE, "true");
    }
    Ok(stamped.build())
}

/// A copy that only this Trigger gets. It keeps the time at which the event first arrived.
fn addressed(event: &Event, broker: &BrokerRoute, trigger: &TriggerRoute) -> Event {
    let mut copy = event.without([HOPS_LEFT, ADDRESSEE_NOTE]);
    copy.number(HOPS_LEFT, broker.max_hops).note(ADDRESSEE_NOTE, &address_of(trigger)).build()
}

#[cfg(test)]
mod tests {
    use switchyard_event::EventBuilder;
    use switchyard_model::{Change, Rule, RuleVersion, SelectedObject};

    use super::*;

    fn record(table: &RoutingTable, event: Event) -> Result<NewRecord, Refusal> {
        let broker =
            BrokerRoute { max_hops: 10, partition_by: "host".into(), ..Default::default() };
        Ok(records(table, &broker, Origin::Source { subject: "" }, &[event])?.remove(0))
    }

    fn stamped(name: &str, value: &str) -> Result<NewRecord, Refusal> {
        record(&RoutingTable::default(), EventBuilder::default().attribute(name, value).build())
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
        let source = SelectedObject {
            uid: "u".into(),
            names: vec!["/ping".into()].into(),
            ..Default::default()
        };
        let rule = Rule { source: Some(source), ..Default::default() };
        let rules = vec![RuleVersion { rule, ..Default::default() }];
        let mut table = RoutingTable::default();
        table.apply(Change::PutTrigger(TriggerRoute { rules, ..Default::default() }.into()));
        for (source, own, expected) in
            [("/ping", None, Some("u")), ("/ping", Some("v"), Some("v")), ("/pong", None, None)]
        {
            let mut event = EventBuilder::default();
            if let Some(own) = own {
                event.attribute(SOURCE_ID, own);
            }
            let record = record(&table, event.attribute("source", source).build()).unwrap();
            assert_eq!(record.event.attribute(SOURCE_ID), expected);
            assert_eq!(record.event.note(SOURCE_ID_NOTE).is_some(), expected != own);
        }
    }

    #[test]
    fn the_arrival_time_is_ours() {
        let record = stamped(ARRIVAL_TIME, "yesterday").unwrap();
        let arrival: jiff::Timestamp =
            record.event.attribute(ARRIVAL_TIME).unwrap().parse().unwrap();
        assert!(jiff::Timestamp::now().duration_since(arrival).as_secs().abs() < 60);
    }

    #[test]
    fn the_chosen_attribute_is_the_key() {
        assert_eq!(stamped("host", "a").unwrap().key.as_deref(), Some(&b"a"[..]));
        assert_eq!(stamped("partitionkey", "a").unwrap().key, None);
    }
}
