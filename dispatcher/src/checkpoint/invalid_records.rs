//! Where a partition has records that are no events and are not yet in the dead-letter store. They
//! are read again from the log, so a store that fails takes no memory and holds up no event.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use switchyard_model::{Batch, Offset};

/// Beyond this many, the shortest is forgotten.
const MAX_SKIPPED: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InvalidRecords {
    /// From the first to the last that the head has met.
    at_head: Range<Offset>,
    /// Stretches that the head skipped, as no Trigger had begun. A later one may read them.
    skipped: Vec<Range<Offset>>,
    /// The parts of those in which a Trigger has met some.
    behind: Vec<Range<Offset>>,
}

impl InvalidRecords {
    pub(crate) fn is_empty(&self) -> bool {
        self.next().is_none() && self.skipped.is_empty()
    }

    pub(crate) fn meet_at_head(&mut self, offset: Offset) {
        let start = if self.at_head.is_empty() { offset } else { self.at_head.start };
        self.at_head = start..offset + 1;
    }

    pub(crate) fn skip(&mut self, offsets: Range<Offset>) {
        self.skipped.push(offsets);
        self.skipped.sort_by_key(|skipped| std::cmp::Reverse(skipped.end - skipped.start));
        self.skipped.truncate(MAX_SKIPPED);
    }

    /// Looks through a catch-up read. Returns whether it holds one that the head has not met.
    pub(crate) fn meet_behind(&mut self, batch: &Batch) -> bool {
        let known = self.behind.len();
        for skipped in &mut self.skipped {
            let mut invalid = batch.records.iter().filter(|record| record.event.is_err());
            if let Some(first) = invalid.find(|record| skipped.contains(&record.offset)) {
                self.behind.push(first.offset..std::mem::replace(&mut skipped.end, first.offset));
            }
        }
        self.behind.len() > known
    }

    /// Forgets what lies past the head, as after Kafka has lost the log's tail.
    pub(crate) fn before(mut self, head: Offset) -> Self {
        for offsets in self.skipped.iter_mut().chain(&mut self.behind).chain([&mut self.at_head]) {
            *offsets = offsets.start.min(head)..offsets.end.min(head);
        }
        self
    }

    pub(crate) fn next(&self) -> Option<Range<Offset>> {
        [&self.at_head].into_iter().chain(&self.behind).find(|it| !it.is_empty()).cloned()
    }

    pub(crate) fn settle(&mut self, stored: Range<Offset>) {
        for offsets in self.behind.iter_mut().chain([&mut self.at_head]) {
            if offsets.start == stored.start {
                offsets.start = stored.end.min(offsets.end);
            }
        }
        self.behind.retain(|offsets| !offsets.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use switchyard_model::Record;

    use super::*;

    fn read(invalid_at: Offset) -> Batch {
        let record =
            Record { offset: invalid_at, timestamp: 0, key: None, event: Err(Box::default()) };
        Batch { records: vec![record], ..Batch::default() }
    }

    #[test]
    fn each_is_stored_once_however_often_it_is_read() {
        let mut invalid = InvalidRecords::default();
        invalid.skip(0..100);
        [120, 150].into_iter().for_each(|offset| invalid.meet_at_head(offset));
        let is_new = [120, 60, 60, 80, 30].map(|offset| invalid.meet_behind(&read(offset)));
        assert_eq!(is_new, [false, true, false, false, true]);
        invalid.settle(120..140);
        let mut stored = Vec::new();
        while let Some(offsets) = invalid.next() {
            invalid.settle(offsets.clone());
            stored.push(offsets);
        }
        assert_eq!(stored, [140..151, 60..100, 30..60]);
        invalid.meet_at_head(200);
        assert_eq!(invalid.next(), Some(200..201));
        assert_eq!(invalid.before(190).next(), None);
    }
}
