//! What the dead-letter store knows of one record.

use std::collections::HashMap;
use std::time::Duration;

use switchyard_control::ApiError;
use switchyard_delivery::dead_letters::{self, Paging, Selection};
use switchyard_event::Event;
use switchyard_model::{BrokerRoute, Offset};
use switchyard_storage::{Storage, StorageError};
use tokio::time::Instant;

use super::reading::{Log, Stored};
use crate::request::unavailable;

const MAX_TIME: Duration = Duration::from_secs(10);
/// Between the clocks that stamp the two logs, in milliseconds.
const CLOCK_SKEW: u64 = 60_000;
const MAX_LISTED: usize = 10_000;

pub(super) struct Letter {
    pub(super) namespace: String,
    pub(super) trigger: String,
    pub(super) reason: String,
    pub(super) attempts: Option<u32>,
    /// Neither redriven nor purged.
    pub(super) is_open: bool,
    offset: Offset,
}

#[derive(Default)]
pub(super) struct Letters {
    /// The newest of each Trigger, by its UID.
    pub(super) by_trigger: HashMap<String, Letter>,
    /// Why a letter may have been overlooked.
    pub(super) doubt: Option<&'static str>,
}

impl Letters {
    /// Reads the store itself, since a listing leaves out what was redriven or purged.
    pub(super) async fn of(
        storage: &dyn Storage,
        broker: &BrokerRoute,
        stored: &Stored,
    ) -> Result<Self, ApiError> {
        let (log, mut letters) = (Log::of_dead_letters(storage, broker), Self::default());
        let bounds = match storage.bounds(log.name).await {
            Err(StorageError::NoSuchLog(_)) => return Ok(letters),
            bounds => bounds.map_err(unavailable)?,
        };
        let since = stored.timestamp.saturating_sub(CLOCK_SKEW);
        let starts = storage.offsets_at(log.name, since).await.map_err(unavailable)?;
        let place = (stored.partition.to_string(), stored.offset.to_string());
        let deadline = Instant::now() + MAX_TIME;
        for ((partition, bounds), start) in (0..).zip(bounds).zip(starts) {
            if bounds.start > 0 && start <= bounds.start {
                letters.doubt = Some("the dead-letter store no longer reaches back that far");
            }
            let mut unread = start.max(bounds.start)..bounds.end;
            while !unread.is_empty() && Instant::now() < deadline {
                let mut records = log.take(partition, &mut unread).await?.0;
                records.retain(|record| is_about(&record.event, &place, &stored.event));
                letters.by_trigger.extend(records.iter().filter_map(Letter::read));
            }
            if !unread.is_empty() {
                letters.doubt = Some("the dead-letter store is too large to search in time");
            }
        }
        if !letters.by_trigger.is_empty() {
            let id = stored.event.attribute("id").map(Into::into);
            let selection = Selection { id, ..Selection::default() };
            letters.mark_open(log, selection).await.map_err(unavailable)?;
        }
        Ok(letters)
    }

    async fn mark_open(&mut self, log: Log<'_>, selection: Selection) -> Result<(), StorageError> {
        let mut resume = self.by_trigger.values().map(|letter| letter.offset).min();
        let last = self.by_trigger.values().map(|letter| letter.offset).max();
        while resume.is_some() && resume <= last {
            let paging = Paging { limit: MAX_LISTED, resume, ..Paging::default() };
            let page = dead_letters::list(log.storage, log.name, &selection, paging).await?;
            for letter in self.by_trigger.values_mut() {
                letter.is_open |= page.items.iter().any(|open| open.offset == letter.offset);
            }
            resume = page.resume;
        }
        Ok(())
    }
}

impl Letter {
    fn read(Stored { event, offset, .. }: &Stored) -> Option<(String, Self)> {
        let letter = Self {
            namespace: event.note("trigger-namespace").unwrap_or_default().into(),
            trigger: event.note("trigger")?.into(),
            reason: event.note("reason")?.into(),
            attempts: event.note("attempts").and_then(|it| it.parse().ok()),
            is_open: false,
            offset: *offset,
        };
        Some((event.note("trigger-uid")?.into(), letter))
    }
}

fn is_about(letter: &Event, (partition, offset): &(String, String), event: &Event) -> bool {
    letter.attribute("knativekafkaoffset") == Some(offset)
        && letter.attribute("knativekafkapartition") == Some(partition)
        && letter.attribute("id") == event.attribute("id")
}
