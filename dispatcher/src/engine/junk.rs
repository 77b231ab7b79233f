//! Where a partition has *junk*, records that are no events, that is not yet in the dead-letter
//! store. It is read again from there, so a store that fails takes no memory and holds up no event.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use switchyard_model::{Batch, Offset};

use super::Engine;

/// Beyond this many, the shortest is forgotten.
const MAX_SKIPPED: usize = 8;

/// It is saved in the checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Junk {
    /// From the first to the last that the head has met.
    at_head: Range<Offset>,
    /// Stretches that the head skipped, as no Trigger had begun. A later one may read them.
    skipped: Vec<Range<Offset>>,
    /// The parts of those in which a Trigger has met some.
    behind: Vec<Range<Offset>>,
}

impl Junk {
    pub(crate) fn is_empty(&self) -> bool {
        self.next().is_none() && self.skipped.is_empty()
    }

    pub(super) fn meet_at_head(&mut self, offset: Offset) {
        let start = if self.at_head.is_empty() { offset } else { self.at_head.start };
        self.at_head = start..offset + 1;
    }

    pub(super) fn skip(&mut self, offsets: Range<Offset>) {
        self.skipped.push(offsets);
        self.skipped.sort_by_key(|skipped| std::cmp::Reverse(skipped.end - skipped.start));
        self.skipped.truncate(MAX_SKIPPED);
    }

    /// Looks through a catch-up read. Returns whether it holds junk that the head has not met.
    pub(super) fn meet_behind(&mut self, batch: &Batch) -> bool {
        let known = self.behind.len();
        for skipped in &mut self.skipped {
            let mut junk = batch.records.iter().filter(|record| record.event.is_err());
            if let Some(first) = junk.find(|record| skipped.contains(&record.offset)) {
                self.behind.push(first.offset..std::mem::replace(&mut skipped.end, first.offset));
            }
        }
        self.behind.len() > known
    }

    /// Forgets what lies past the head, as after Kafka has lost the log's tail.
    pub(super) fn before(mut self, head: Offset) -> Self {
        for offsets in self.skipped.iter_mut().chain(&mut self.behind).chain([&mut self.at_head]) {
            *offsets = offsets.start.min(head)..offsets.end.min(head);
        }
        self
    }

    fn next(&self) -> Option<Range<Offset>> {
        [&self.at_head].into_iter().chain(&self.behind).find(|it| !it.is_empty()).cloned()
    }

    fn settle(&mut self, stored: Range<Offset>) {
        for offsets in self.behind.iter_mut().chain([&mut self.at_head]) {
            if offsets.start == stored.start {
                offsets.start = stored.end.min(offsets.end);
            }
        }
        self.behind.retain(|offsets| !offsets.is_empty());
    }
}

impl Engine {
    /// The offsets whose junk is to be stored next.
    pub(crate) fn unstored_junk(&self, partition: u32) -> Option<Range<Offset>> {
        self.partitions.get(&partition).filter(|owned| !owned.draining)?.junk.next()
    }

    /// Takes the part of [`Engine::unstored_junk`], from its start, that is done.
    pub(crate) fn on_junk_stored(&mut self, partition: u32, stored: Range<Offset>) {
        if let Some(owned) = self.partitions.get_mut(&partition).filter(|_| !stored.is_empty()) {
            owned.junk.settle(stored);
            owned.dirty = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use switchyard_model::Record;

    use super::*;

    fn read(junk_at: Offset) -> Batch {
        let record =
            Record { offset: junk_at, timestamp: 0, key: None, event: Err(Box::default()) };
        Batch { records: vec![record], ..Batch::default() }
    }

    #[test]
    fn junk_is_stored_once_however_often_it_is_read() {
        let mut junk = Junk::default();
        junk.skip(0..100);
        [120, 150].into_iter().for_each(|offset| junk.meet_at_head(offset));
        let is_news = [120, 60, 60, 80, 30].map(|offset| junk.meet_behind(&read(offset)));
        assert_eq!(is_news, [false, true, false, false, true]);
        junk.settle(120..140);
        let mut stored = Vec::new();
        while let Some(offsets) = junk.next() {
            junk.settle(offsets.clone());
            stored.push(offsets);
        }
        assert_eq!(stored, [140..151, 60..100, 30..60]);
        junk.meet_at_head(200);
        assert_eq!(junk.next(), Some(200..201));
        assert_eq!(junk.before(190).next(), None);
    }
}
