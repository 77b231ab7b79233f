//! One dead letter: as it is stored, shown, and sent again.

use bytes::Bytes;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use switchyard_event::http::BUDGET_NOTE;
use switchyard_event::{Event, FieldKind};
use switchyard_filter::{ADDRESSEE_NOTE, HOPS_NOTE};
use switchyard_routing::{BrokerRoute, HOPS_LEFT, TriggerRoute};
use switchyard_storage::{NewRecord, Offset, Record, Result, Storage, StorageError};

use crate::failure::Failure;

const FORMAT_VERSION: &str = "1";
const VERSION_NOTE: &str = "dead-letter";
const NOTES: [&str; 10] = [
    ADDRESSEE_NOTE,
    VERSION_NOTE,
    "trigger",
    "trigger-namespace",
    "trigger-uid",
    "reason",
    "attempts",
    "destination",
    "status",
    "answer",
];
/// Ends the reason of a letter that lacks its event.
pub(crate) const ONLY_POSITION_KEPT: &str =
    "; too large to store, so only the record's position is kept";

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetter {
    /// Its place in the store.
    pub offset: Offset,
    /// When it became a dead letter.
    pub time: Timestamp,
    pub trigger: String,
    pub trigger_namespace: String,
    pub reason: String,
    /// The subscriber's last status, if it answered.
    pub status: Option<u16>,
    /// The start of what it said then.
    pub answer: Option<String>,
    pub attempts: u32,
    pub destination: String,
    /// Redriven, and waiting for its KafkaSource to send it.
    pub queued: bool,
    /// In the CloudEvents JSON format.
    pub event: Box<RawValue>,
}

pub(super) struct Letter {
    pub(super) offset: Offset,
    pub(super) timestamp: u64,
    pub(super) event: Event,
}

pub(crate) async fn store(
    storage: &dyn Storage,
    broker: &BrokerRoute,
    trigger: &TriggerRoute,
    event: &Event,
    failure: &Failure,
) -> Result<()> {
    // A record that another Kafka client wrote can bring notes of these names.
    let mut letter = event.edit(|kind, name| kind != FieldKind::Note || !NOTES.contains(&name));
    letter
        .note(VERSION_NOTE, FORMAT_VERSION)
        .note("trigger", &trigger.name)
        .note("trigger-namespace", &trigger.namespace)
        .note("trigger-uid", &trigger.uid)
        .note("reason", &failure.reason)
        .note("attempts", &failure.attempts.to_string())
        .note("destination", &failure.destination);
    if let Some(status) = failure.status {
        letter.note("status", &status.to_string());
    }
    if !failure.body.is_empty() {
        letter.note("answer", &String::from_utf8_lossy(&failure.body));
    }
    let record = NewRecord { key: Some(Bytes::from(trigger.name.clone())), event: letter.build() };
    let log = &broker.dead_letters;
    match storage.append(&log.name, vec![record.clone()]).await {
        // Made on first use, and widened if the event size limit has been raised since.
        Err(StorageError::NoSuchLog(_) | StorageError::TooLarge(_)) => {
            storage.ensure_log(log).await?;
            storage.append(&log.name, vec![record]).await.map(drop)
        }
        stored => stored.map(drop),
    }
}

impl Letter {
    pub(super) fn of(record: &Record) -> Option<Self> {
        let event = record.event.as_ref().ok().filter(|it| it.note(VERSION_NOTE).is_some())?;
        Some(Self { offset: record.offset, timestamp: record.timestamp, event: event.clone() })
    }

    /// The namespace and name.
    pub(super) fn trigger(&self) -> (&str, &str) {
        (self.note("trigger-namespace"), self.note("trigger"))
    }

    pub(super) fn status(&self) -> Option<u16> {
        self.note("status").parse().ok()
    }

    pub(super) fn is_whole(&self) -> bool {
        !self.note("reason").ends_with(ONLY_POSITION_KEPT)
    }

    pub(super) fn shown(&self, queued: bool) -> Option<DeadLetter> {
        let json = String::from_utf8(switchyard_event::json::encode(&self.event)).ok()?;
        let (namespace, trigger) = self.trigger();
        Some(DeadLetter {
            offset: self.offset,
            time: Timestamp::from_millisecond(self.timestamp as i64).unwrap_or_default(),
            trigger: trigger.to_owned(),
            trigger_namespace: namespace.to_owned(),
            reason: self.note("reason").to_owned(),
            status: self.status(),
            answer: self.event.note("answer").map(str::to_owned),
            attempts: self.note("attempts").parse().unwrap_or_default(),
            destination: self.note("destination").to_owned(),
            queued,
            event: RawValue::from_string(json).ok()?,
        })
    }

    /// The event alone. Its reply chain starts afresh, or one that had run out would fail again.
    pub(super) fn original(&self) -> Event {
        let is_spent =
            |name: &str| NOTES.contains(&name) || [HOPS_NOTE, BUDGET_NOTE].contains(&name);
        self.event.edit(|kind, name| kind != FieldKind::Note || !is_spent(name)).build()
    }

    /// A record for the Broker's log that only this Trigger gets.
    pub(super) fn addressed(&self, broker: &BrokerRoute, address: &str) -> NewRecord {
        let mut copy = self.original().edit(|_, _| true);
        copy.attribute(HOPS_LEFT, &broker.max_hops.to_string()).note(ADDRESSEE_NOTE, address);
        let key = self.event.field(FieldKind::Attribute, &broker.partition_by);
        NewRecord { key: key.map(Bytes::copy_from_slice), event: copy.build() }
    }

    fn note(&self, name: &str) -> &str {
        self.event.note(name).unwrap_or_default()
    }
}
