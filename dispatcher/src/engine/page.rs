//! One catch-up read, shared by the lanes that want any part of it.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use switchyard_filter::Candidate;
use switchyard_storage::{Batch, Offset, Record};

use crate::budget::{Parcel, Tenant};

pub(super) struct Page {
    pub(super) offsets: Range<Offset>,
    partition: u32,
    tenant: Arc<Tenant>,
    records: Vec<(Record, OnceCell<Arc<Parcel>>)>,
}

impl Page {
    pub(super) fn new(partition: u32, batch: Batch, tenant: Arc<Tenant>) -> Self {
        let records = batch.records.into_iter().map(|record| (record, OnceCell::new())).collect();
        Self { offsets: batch.start..batch.next, partition, tenant, records }
    }

    /// The events within `range`. Each is prepared once, and only if some lane gets to it.
    pub(super) fn events(&self, range: Range<Offset>) -> impl Iterator<Item = &Arc<Parcel>> {
        let first = self.records.partition_point(|(record, _)| record.offset < range.start);
        let within = self.records[first..].iter().take_while(move |(r, _)| r.offset < range.end);
        within.filter_map(|(record, parcel)| {
            let event = record.event.as_ref().ok()?;
            let candidate = || Arc::new(Candidate::new(event, self.partition, record.offset));
            Some(parcel.get_or_init(|| Parcel::new(candidate(), &self.tenant)))
        })
    }

    pub(super) fn event(&self, offset: Offset) -> Option<&Arc<Parcel>> {
        self.events(offset..offset.saturating_add(1)).next()
    }
}
