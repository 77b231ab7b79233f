//! One catch-up read, shared by the lanes that want any part of it.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use switchyard_delivery::budget::{HeldEvent, Tenant};
use switchyard_event::Event;
use switchyard_filter::{Candidate, FilterInput};
use switchyard_model::{Batch, Offset, Record};

/// An event in the forms that filters read and that lanes hold.
pub(super) struct Prepared {
    pub(super) subject: FilterInput,
    pub(super) held: Arc<HeldEvent>,
}

impl Prepared {
    pub(super) fn new(
        record: &Record,
        event: &Event,
        partition: u32,
        tenant: &Arc<Tenant>,
    ) -> Self {
        let candidate = Arc::new(Candidate::new(event, partition, record.offset));
        Self {
            subject: FilterInput::new(candidate.clone()),
            held: HeldEvent::new(candidate, record.key.as_deref(), record.timestamp, tenant),
        }
    }
}

pub(super) struct Page {
    pub(super) offsets: Range<Offset>,
    /// Retention has removed everything before the page.
    pub(super) follows_gap: bool,
    partition: u32,
    tenant: Arc<Tenant>,
    records: Vec<(Record, OnceCell<Prepared>)>,
}

impl Page {
    pub(super) fn new(partition: u32, asked: Offset, batch: Batch, tenant: Arc<Tenant>) -> Self {
        let records = batch.records.into_iter().map(|record| (record, OnceCell::new())).collect();
        let (offsets, follows_gap) = (batch.start..batch.next, batch.start > asked);
        Self { offsets, follows_gap, partition, tenant, records }
    }

    /// The events within `range`. Each is prepared once, and only if some lane gets to it.
    pub(super) fn events(&self, range: Range<Offset>) -> impl Iterator<Item = &Prepared> {
        let first = self.records.partition_point(|(record, _)| record.offset < range.start);
        let within = self.records[first..].iter().take_while(move |(r, _)| r.offset < range.end);
        within.filter_map(|(record, prepared)| {
            let event = record.event.as_ref().ok()?;
            Some(
                prepared.get_or_init(|| Prepared::new(record, event, self.partition, &self.tenant)),
            )
        })
    }

    pub(super) fn event(&self, offset: Offset) -> Option<&Arc<HeldEvent>> {
        self.events(offset..offset.saturating_add(1)).next().map(|prepared| &prepared.held)
    }
}
