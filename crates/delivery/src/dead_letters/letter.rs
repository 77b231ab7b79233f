//! One dead letter: as it is stored, shown, and sent again.

use bytes::Bytes;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use switchyard_event::http::BUDGET_NOTE;
use switchyard_event::{Event, EventBuilder, FieldKind};
use switchyard_filter::{ADDRESSEE_NOTE, HOPS_NOTE};
use switchyard_intake::LARGEST_EVENT;
use switchyard_model::{LogSpec, MAX_FIELD_BYTES, NewRecord, Offset, Record, dead_letter_limit};
use switchyard_resources::DestinationUrl;
use switchyard_storage::{Result, Storage, StorageError};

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
/// On the letter of a record that is no event: its key and headers, as JSON.
pub(super) const RECORD_NOTE: &str = "record";
/// Ends the reason of a letter that lacks its event.
const ONLY_POSITION_KEPT: &str = "; too large to store, so only the record's position is kept";
/// The attributes that such a letter keeps, and how much of each.
const POSITION: [&str; 6] = ["specversion", "id", "source", "type", "kafkatopic", "sourceid"];
const POSITION_VALUE_BYTES: usize = 1024;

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
    /// Redriven, and waiting for its source to send it.
    pub queued: bool,
    /// In the CloudEvents JSON format.
    pub event: Box<RawValue>,
    /// The key and headers of a record that is no event. Its value is the event's data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<Box<RawValue>>,
}

pub(super) struct Letter {
    pub(super) offset: Offset,
    pub(super) timestamp: u64,
    pub(super) event: Event,
}

/// A letter that is yet to be stored.
pub struct NewLetter(pub(super) Event);

impl NewLetter {
    /// For the sender with this namespace, name and UID.
    pub(crate) fn new(
        (namespace, name, uid): (&str, &str, &str),
        event: &Event,
        failure: &Failure,
    ) -> Self {
        let is_ours = |name: &str| NOTES.contains(&name) || name == RECORD_NOTE;
        let mut letter = event.edit(|kind, name| kind != FieldKind::Note || !is_ours(name));
        letter
            .note(VERSION_NOTE, FORMAT_VERSION)
            .note("trigger", name)
            .note("trigger-namespace", namespace)
            .note("trigger-uid", uid)
            .note("reason", &failure.reason)
            .note("attempts", &failure.attempts.to_string())
            .note("destination", &failure.destination);
        if let Some(status) = failure.status {
            letter.note("status", &status.to_string());
        }
        if !failure.body.is_empty() {
            letter.note("answer", &String::from_utf8_lossy(&failure.body));
        }
        Self(letter.build())
    }

    /// What is stored of a letter that no store can hold: where to find its record.
    fn position_only(&self) -> Self {
        let mut letter = EventBuilder::default();
        for (name, value) in self.0.attributes().filter(|(name, _)| POSITION.contains(name)) {
            letter.attribute(name, &value[..value.floor_char_boundary(POSITION_VALUE_BYTES)]);
        }
        for (name, value) in NOTES.into_iter().filter_map(|it| Some((it, self.0.note(it)?))) {
            let ending = if name == "reason" { ONLY_POSITION_KEPT } else { "" };
            letter.note(name, &format!("{value}{ending}"));
        }
        Self(letter.build())
    }

    fn record(&self) -> NewRecord {
        let key = self.0.field(FieldKind::Note, "trigger").map(Bytes::copy_from_slice);
        NewRecord { key, event: self.0.clone() }
    }
}

/// Makes the store on first use, and widens it for a letter that does not fit: its event may have
/// been accepted under a higher limit, or written by another client. `TooLarge` says that the
/// store cannot be made wide enough.
pub(crate) async fn store(
    storage: &dyn Storage,
    log: &LogSpec,
    letters: &[NewLetter],
) -> Result<()> {
    let append = || storage.append(&log.name, letters.iter().map(NewLetter::record).collect());
    let mut stored = append().await;
    if let Err(StorageError::NoSuchLog(_)) = stored {
        storage.ensure_log(log).await?;
        stored = append().await;
    }
    let Err(StorageError::TooLarge(why)) = stored else { return stored.map(drop) };
    let largest = letters.iter().map(|letter| letter.0.size()).max().unwrap_or_default();
    let needed = (largest + MAX_FIELD_BYTES).min(dead_letter_limit(LARGEST_EVENT));
    let wider = LogSpec { max_record_bytes: needed.max(log.max_record_bytes), ..log.clone() };
    match storage.ensure_log(&wider).await {
        Err(StorageError::Invalid(refusal)) => {
            Err(StorageError::TooLarge(format!("{why}; {refusal}")))
        }
        Err(error) => Err(error),
        Ok(_) => append().await.map(drop),
    }
}

/// For the letters of other clients' records, which no limit of ours bounds. Of one that the store
/// cannot hold it keeps the position, since the record is still in its topic.
pub async fn store_or_locate(
    storage: &dyn Storage,
    log: &LogSpec,
    letters: &[NewLetter],
) -> Result<()> {
    match store(storage, log, letters).await {
        Err(StorageError::TooLarge(_)) => {}
        stored => return stored,
    }
    for letter in letters {
        match store(storage, log, std::slice::from_ref(letter)).await {
            Err(StorageError::TooLarge(_)) => {
                store(storage, log, &[letter.position_only()]).await?
            }
            stored => stored?,
        }
    }
    Ok(())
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
            // A letter of the first release has the whole URL.
            destination: DestinationUrl::from(self.note("destination")).to_string(),
            queued,
            event: RawValue::from_string(json).ok()?,
            record: self.event.note(RECORD_NOTE).and_then(|it| serde_json::from_str(it).ok()),
        })
    }

    /// The event alone. Its reply chain starts afresh, or one that had run out would fail again.
    pub(super) fn original(&self) -> Event {
        let is_spent =
            |name: &str| NOTES.contains(&name) || [HOPS_NOTE, BUDGET_NOTE].contains(&name);
        self.event.edit(|kind, name| kind != FieldKind::Note || !is_spent(name)).build()
    }

    fn note(&self, name: &str) -> &str {
        self.event.note(name).unwrap_or_default()
    }
}
