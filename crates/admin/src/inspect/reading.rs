//! Reading a log for a caller. The reads take turns, to leave storage free for deliveries.

use std::ops::Range;

use bytes::Bytes;
use switchyard_control::ApiError;
use switchyard_delivery::dead_letters::READ_TURNS;
use switchyard_event::Event;
use switchyard_model::{BrokerRoute, NoteKey, Offset};
use switchyard_storage::Storage;

use crate::request::unavailable;

const READ_BYTES: usize = 256 << 10;
/// A look at the newest records ends once it holds this much.
const MAX_NEWEST_BYTES: usize = 16 << 20;
pub(super) const MAX_NEWEST: usize = 500;

pub(super) struct Stored {
    pub(super) partition: u32,
    pub(super) offset: Offset,
    /// In milliseconds since the Unix epoch.
    pub(super) timestamp: u64,
    pub(super) key: Option<Bytes>,
    pub(super) event: Event,
}

impl Stored {
    pub(super) fn order(&self) -> (u64, u32, Offset) {
        (self.timestamp, self.partition, self.offset)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Log<'a> {
    pub(super) storage: &'a dyn Storage,
    pub(super) name: &'a str,
    note_key: Option<&'a NoteKey>,
}

impl<'a> Log<'a> {
    pub(super) fn of(storage: &'a dyn Storage, broker: &'a BrokerRoute) -> Self {
        Self { storage, name: &broker.log, note_key: broker.note_key.as_deref() }
    }

    pub(super) fn of_dead_letters(storage: &'a dyn Storage, broker: &'a BrokerRoute) -> Self {
        Self { storage, name: &broker.dead_letters.name, note_key: None }
    }

    pub(super) async fn bounds(self) -> Result<Vec<Range<Offset>>, ApiError> {
        self.storage.bounds(self.name).await.map_err(unavailable)
    }

    /// Takes some events from the start of `unread`, and counts the records that retention took.
    pub(super) async fn take(
        self,
        partition: u32,
        unread: &mut Range<Offset>,
    ) -> Result<(Vec<Stored>, u64), ApiError> {
        let _turn = READ_TURNS.acquire().await;
        let read = self.storage.read(self.name, partition, unread.start, READ_BYTES);
        let mut batch = read.await.map_err(unavailable)?;
        self.note_key.iter().for_each(|key| key.screen(partition, &mut batch));
        let gone = batch.start.min(unread.end).saturating_sub(unread.start);
        let wanted = batch.records.into_iter().filter(|record| unread.contains(&record.offset));
        let events = wanted.filter_map(|record| {
            let (offset, timestamp) = (record.offset, record.timestamp);
            Some(Stored {
                partition,
                offset,
                timestamp,
                key: record.key,
                event: record.event.ok()?,
            })
        });
        let events = events.collect();
        unread.start =
            if batch.next > unread.start { batch.next.min(unread.end) } else { unread.end };
        Ok((events, gone))
    }

    /// The newest `count` events within `bounds`, oldest first; fewer if they are large.
    pub(super) async fn newest(
        self,
        bounds: &[Range<Offset>],
        count: usize,
    ) -> Result<Vec<Stored>, ApiError> {
        let mut newest = Vec::new();
        for (partition, bounds) in (0..).zip(bounds) {
            let mut unread = bounds.end.saturating_sub(count as u64).max(bounds.start)..bounds.end;
            while !unread.is_empty() {
                newest.extend(self.take(partition, &mut unread).await?.0);
                newest.sort_by_key(Stored::order);
                let sizes = newest.iter().rev().take(count).map(|stored| stored.event.size());
                let before = sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size)));
                let kept = before.take_while(|bytes| *bytes < MAX_NEWEST_BYTES).count();
                newest.drain(..newest.len() - kept);
            }
        }
        Ok(newest)
    }
}
