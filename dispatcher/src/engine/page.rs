//! One catch-up read, shared by the lanes that want any part of it.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use switchyard_filter::Candidate;
use switchyard_storage::{Batch, Offset, Record};

pub(super) struct Page {
    pub(super) offsets: Range<Offset>,
    partition: u32,
    records: Vec<(Record, OnceCell<Arc<Candidate>>)>,
}

impl Page {
    pub(super) fn new(partition: u32, batch: Batch) -> Self {
        let records = batch.records.into_iter().map(|record| (record, OnceCell::new())).collect();
        Self { offsets: batch.start..batch.next, partition, records }
    }

    /// The events within `range`. Each is prepared once, and only if some lane gets to it.
    pub(super) fn events(&self, range: Range<Offset>) -> impl Iterator<Item = &Arc<Candidate>> {
        let first = self.records.partition_point(|(record, _)| record.offset < range.start);
        let within = self.records[first..].iter().take_while(move |(r, _)| r.offset < range.end);
        within.filter_map(|(record, candidate)| {
            let event = record.event.as_ref().ok()?;
            let prepare = || Arc::new(Candidate::new(event, self.partition, record.offset));
            Some(candidate.get_or_init(prepare))
        })
    }

    pub(super) fn event(&self, offset: Offset) -> Option<&Arc<Candidate>> {
        self.events(offset..offset.saturating_add(1)).next()
    }
}
