//! The dead-letter store: a second log per Broker, for events that nothing else would take.

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;
use switchyard_event::Event;
use switchyard_routing::{BrokerRoute, TriggerRoute};
use switchyard_storage::{NewRecord, Result, Storage, StorageError};

use crate::failure::Failure;

const FORMAT_VERSION: &str = "1";
const READ_BYTES: usize = 1024 * 1024;
/// A listing stops early once its events come to this many bytes.
const MAX_LISTING_BYTES: usize = 16 * 1024 * 1024;

#[derive(Debug, Serialize)]
pub struct DeadLetter {
    pub trigger: String,
    #[serde(rename = "triggerNamespace")]
    pub trigger_namespace: String,
    pub reason: String,
    /// The subscriber's last status, if it answered.
    pub status: Option<u16>,
    pub attempts: u32,
    pub destination: String,
    /// In the CloudEvents JSON format.
    pub event: Box<RawValue>,
}

pub(crate) async fn store(
    storage: &dyn Storage,
    broker: &BrokerRoute,
    trigger: &TriggerRoute,
    event: &Event,
    failure: &Failure,
) -> Result<()> {
    let mut letter = event.edit(|_, _| true);
    letter
        .note("dead-letter", FORMAT_VERSION)
        .note("trigger", &trigger.name)
        .note("trigger-namespace", &trigger.namespace)
        .note("trigger-uid", &trigger.uid)
        .note("reason", &failure.reason)
        .note("attempts", &failure.attempts.to_string())
        .note("destination", &failure.destination);
    if let Some(status) = failure.status {
        letter.note("status", &status.to_string());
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

/// The oldest `limit` dead letters of the Triggers that have had this namespace and name, or
/// of all.
pub async fn list(
    storage: &dyn Storage,
    log: &str,
    trigger: Option<(&str, &str)>,
    limit: usize,
) -> Result<Vec<DeadLetter>> {
    let bounds = match storage.bounds(log).await {
        Err(StorageError::NoSuchLog(_)) => Vec::new(),
        bounds => bounds?,
    };
    let is_wanted = |event: &&Event| {
        trigger.is_none() || event.note("trigger-namespace").zip(event.note("trigger")) == trigger
    };
    let (mut letters, mut bytes) = (Vec::new(), 0);
    for (partition, mut unread) in (0..).zip(bounds) {
        while !unread.is_empty() {
            let batch = storage.read(log, partition, unread.start, READ_BYTES).await?;
            unread.start = if batch.next > unread.start { batch.next } else { unread.end };
            let events = batch.records.iter().filter_map(|record| record.event.as_ref().ok());
            for event in events.filter(is_wanted) {
                if letters.len() >= limit || bytes >= MAX_LISTING_BYTES {
                    return Ok(letters);
                }
                bytes += event.size();
                letters.extend(read_letter(event));
            }
        }
    }
    Ok(letters)
}

fn read_letter(event: &Event) -> Option<DeadLetter> {
    let json = String::from_utf8(switchyard_event::json::encode(event)).ok()?;
    Some(DeadLetter {
        trigger: event.note("trigger")?.to_owned(),
        trigger_namespace: event.note("trigger-namespace").unwrap_or_default().to_owned(),
        reason: event.note("reason")?.to_owned(),
        status: event.note("status").and_then(|status| status.parse().ok()),
        attempts: event.note("attempts")?.parse().ok()?,
        destination: event.note("destination")?.to_owned(),
        event: RawValue::from_string(json).ok()?,
    })
}
