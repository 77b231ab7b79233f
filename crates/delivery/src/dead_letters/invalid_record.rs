//! The dead letter of a record that is no event. It belongs to the Broker, and to no Trigger.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::json;
use switchyard_event::EventBuilder;
use switchyard_model::{BrokerRoute, Record};

use super::letter::{NewLetter, RECORD_NOTE};
use crate::failure::Failure;

const TYPE: &str = "dev.switchyard.record";

impl NewLetter {
    /// `None` for an event. The record's value becomes the data of an event that stands for it.
    pub fn of_invalid_record(
        broker: &BrokerRoute,
        partition: u32,
        record: &Record,
    ) -> Option<Self> {
        let (invalid, offset) = (record.event.as_ref().err()?, record.offset);
        let BrokerRoute { namespace, name, .. } = broker;
        let encode = |bytes: &Option<Bytes>| bytes.as_ref().map(|it| BASE64_STANDARD.encode(it));
        let headers = invalid
            .headers
            .iter()
            .map(|(name, value)| json!({ "name": name, "value": encode(value) }));
        let rest = json!({ "key": encode(&record.key), "headers": Vec::from_iter(headers) });
        let event = EventBuilder::default()
            .attribute("specversion", "1.0")
            .attribute("id", &format!("partition:{partition}/offset:{offset}"))
            .attribute("source", &format!("/apis/v1/namespaces/{namespace}/brokers/{name}"))
            .attribute("type", TYPE)
            .data(invalid.value.clone())
            .build();
        let reason = format!("the record is no event: {}", invalid.cause);
        let letter =
            Self::new((namespace, "", ""), &event, &Failure { reason, ..Failure::default() });
        Some(Self(letter.0.edit(|_, _| true).note(RECORD_NOTE, &rest.to_string()).build()))
    }
}
