//! From a record to the events that it holds.

use std::collections::BTreeMap;
use std::ops::Range;

use switchyard_event::kafka_wrapping::{RawRecord, Wrapper};
use switchyard_event::{Event, check_attribute};
use switchyard_filter::Extractor;
use switchyard_model::SourceRoute;

pub(super) const TOPIC: &str = "kafkatopic";
pub(super) const SOURCE_ID: &str = "sourceid";

/// Converts the records of one partition.
pub(super) struct Converter {
    wrapper: Wrapper,
    /// Attributes that every event gets, whatever its record says.
    stamps: BTreeMap<String, String>,
}

/// The events of one record, made one at a time, since each repeats the record's attributes.
pub(super) struct Events {
    whole: Event,
    /// `None` if the record is one event.
    lines: Option<Vec<Range<usize>>>,
    given: usize,
}

impl Converter {
    pub(super) fn new(route: &SourceRoute, topic: &str, partition: u32) -> Self {
        let SourceRoute { namespace, name, .. } = route;
        let source = format!("/apis/v1/namespaces/{namespace}/kafkasources/{name}#{topic}");
        let mut stamps = route.overrides.clone();
        // A Broker's log would take an invalid event, and its reader discard it.
        stamps.retain(|name, value| name != "specversion" && check_attribute(name, value).is_ok());
        stamps.extend([(TOPIC.into(), topic.into()), (SOURCE_ID.into(), route.uid.to_string())]);
        Self { wrapper: Wrapper { source, partition, key_type: route.key_type }, stamps }
    }

    pub(super) fn events_of(&self, record: &RawRecord, extractor: &Extractor) -> Events {
        let event = self.wrapper.event_of(record);
        let mut stamped = event.edit(|_, name| !self.stamps.contains_key(name));
        for (name, value) in &self.stamps {
            stamped.attribute(name, value);
        }
        let lines = event.data().and_then(|data| extractor.lines(data));
        Events { whole: stamped.build(), lines, given: 0 }
    }
}

impl Events {
    pub(super) fn is_spent(&self) -> bool {
        self.given >= self.lines.as_ref().map_or(1, Vec::len)
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        if self.is_spent() {
            return None;
        }
        let number = self.given;
        self.given += 1;
        let Some(lines) = &self.lines else { return Some(self.whole.clone()) };
        let id = format!("{}/line:{number}", self.whole.attribute("id").unwrap_or_default());
        let line = self.whole.data().map(|data| data.slice(lines[number].clone()));
        Some(self.whole.edit(|_, name| name != "id").attribute("id", &id).data(line).build())
    }
}

#[cfg(test)]
mod tests {
    use switchyard_model::Access;

    use super::*;

    fn events(headers: &[(&str, &'static str)], value: &'static str) -> Vec<Event> {
        let overrides = [("team", "ops"), (SOURCE_ID, "override"), ("time", "junk")];
        let route = SourceRoute {
            uid: "uid".into(),
            namespace: "ns".into(),
            name: "in".into(),
            access: Access::new(["kafka:9092"], Default::default()),
            topics: Vec::new(),
            topic_ids: Default::default(),
            group: String::new(),
            earliest: false,
            consumers: 1,
            key_type: switchyard_model::KeyType::String,
            overrides: overrides.map(|(name, value)| (name.into(), value.into())).into(),
            extract: BTreeMap::new(),
            influx: true,
            delivery: None,
            broker: None,
            dead_letters: Default::default(),
        };
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let record =
            RawRecord { offset: 4, value: Some(value.into()), headers, ..Default::default() };
        let extractor = Extractor::compile(&route.extract, route.influx).unwrap();
        Converter::new(&route, "t", 1).events_of(&record, &extractor).collect()
    }

    #[test]
    fn neither_a_record_nor_an_override_can_claim_another_origin() {
        let headers = [
            ("ce_specversion", "1.0"),
            ("ce_id", "1"),
            ("ce_source", "/own"),
            ("ce_type", "own"),
            ("ce_team", "dev"),
            ("ce_sourceid", "forged"),
            ("ce_kafkatopic", "forged"),
        ];
        let events = events(&headers, "");
        let added: Vec<_> = events.iter().flat_map(|event| event.attributes().skip(4)).collect();
        assert_eq!(added, [(TOPIC, "t"), (SOURCE_ID, "uid"), ("team", "ops")]);
    }

    #[test]
    fn each_line_is_an_event_with_an_id_of_its_own() {
        let events = events(&[], "a v=1\nb v=2\n");
        let seen = events.iter().map(|it| (it.attribute("id").unwrap(), &it.data().unwrap()[..]));
        let expected = [
            ("partition:1/offset:4/line:0", &b"a v=1\n"[..]),
            ("partition:1/offset:4/line:1", b"b v=2\n"),
        ];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
        let source = events[1].attribute("source");
        assert_eq!(source, Some("/apis/v1/namespaces/ns/kafkasources/in#t"));
    }
}
