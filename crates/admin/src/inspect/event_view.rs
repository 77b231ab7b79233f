//! A stored event as the admin API shows it.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use switchyard_model::{ADDRESSEE_NOTE, HOPS_LEFT, Offset};

use super::reading::Stored;
use crate::time::from_millis;

pub(super) const DEFAULT_MAX_DATA: usize = 64 << 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EventView {
    partition: u32,
    offset: Offset,
    time: Option<Timestamp>,
    /// In the CloudEvents JSON format.
    event: Option<Box<RawValue>>,
    /// The size of data that was too large to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    data_omitted: Option<usize>,
    /// A dead letter on its way to one Trigger again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    redriven: bool,
}

impl EventView {
    pub(super) fn of(stored: &Stored, max_data: usize) -> Self {
        let data_omitted = stored.event.data().map(|it| it.len()).filter(|size| *size > max_data);
        let mut event = stored.event.edit(|_, name| name != HOPS_LEFT);
        if data_omitted.is_some() {
            event.data(None);
        }
        let json = String::from_utf8(switchyard_event::json::encode(&event.build()));
        Self {
            partition: stored.partition,
            offset: stored.offset,
            time: from_millis(stored.timestamp),
            event: json.ok().and_then(|json| RawValue::from_string(json).ok()),
            data_omitted,
            redriven: stored.event.note(ADDRESSEE_NOTE).is_some(),
        }
    }
}
