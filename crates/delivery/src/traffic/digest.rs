//! What one dispatcher did in one period, as it is stored: a version byte, then postcard.

use serde::{Deserialize, Serialize};
use switchyard_event::EventBuilder;
use switchyard_model::{NewRecord, Record, Uid};

use crate::clock::Millis;

const FORMAT_VERSION: u8 = 1;
const MAX_TRIGGERS: usize = 128;
pub(super) const MAX_ERROR_BYTES: usize = 400;
pub(super) const MAX_BYTES: usize = MAX_TRIGGERS * 2 * MAX_ERROR_BYTES;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub(super) at: Millis,
    pub(super) triggers: Vec<(Uid, Counts)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Counts {
    pub(super) delivered: u32,
    /// Attempts, where the others count events.
    pub(super) failed: u32,
    pub(super) dead_lettered: u32,
    pub(super) last_error: Option<(Millis, String)>,
}

impl Digest {
    pub(super) fn split(at: Millis, triggers: Vec<(Uid, Counts)>) -> Vec<Self> {
        triggers.chunks(MAX_TRIGGERS).map(|part| Self { at, triggers: part.to_vec() }).collect()
    }

    pub(super) fn to_record(&self) -> NewRecord {
        let data = postcard::to_extend(self, vec![FORMAT_VERSION]).expect("a Vec takes any length");
        let event = EventBuilder::default()
            .attribute("specversion", "1.0")
            .attribute("id", &uuid::Uuid::new_v4().to_string())
            .attribute("source", "/switchyard/dispatcher")
            .attribute("type", "dev.switchyard.traffic")
            .data(Some(data.into()))
            .build();
        NewRecord { key: None, event }
    }

    /// `None` for another version, which a replica may write during an upgrade.
    pub(super) fn of(record: &Record) -> Option<Self> {
        let body = record.event.as_ref().ok()?.data()?.strip_prefix(&[FORMAT_VERSION])?;
        postcard::from_bytes(body).ok()
    }
}
