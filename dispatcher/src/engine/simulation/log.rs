//! A partitioned log in memory, with gaps between its offsets.

use std::collections::BTreeMap;

use fastrand::Rng;
use switchyard_delivery::clock::Millis;
use switchyard_event::EventBuilder;
use switchyard_model::{Batch, Offset, Record, Revision};

pub(super) const KINDS: [&str; 3] = ["a", "b", "c"];

/// What the model knows of an event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fact {
    pub(super) kind: &'static str,
    pub(super) key: Option<u8>,
    /// The oldest revision that some replica still had when it was appended.
    pub(super) stalest: Revision,
}

#[derive(Default)]
pub(super) struct Partition {
    records: Vec<Record>,
    pub(super) facts: BTreeMap<Offset, Fact>,
    pub(super) end: Offset,
}

impl Partition {
    /// Returns the offset, unless the record turns out to be no event.
    pub(super) fn append(
        &mut self,
        fact: Fact,
        bytes: usize,
        now: Millis,
        random: &mut Rng,
    ) -> Option<Offset> {
        let gap = |random: &mut Rng| if random.u8(..8) == 0 { random.u64(1..5) } else { 0 };
        let offset = self.end + gap(random);
        self.end = offset + 1 + gap(random);
        let data = Some(vec![0; bytes].into());
        let event = EventBuilder::default().attribute("type", fact.kind).data(data).build();
        let is_event = random.u8(..50) > 0;
        let event = if is_event { Ok(event) } else { Err(Box::default()) };
        let key = fact.key.map(|key| vec![key].into());
        self.records.push(Record { offset, timestamp: now, key, event });
        is_event.then(|| {
            self.facts.insert(offset, fact);
            offset
        })
    }

    pub(super) fn read(&self, offset: Offset, most: usize) -> Batch {
        let rest = &self.records[self.records.partition_point(|record| record.offset < offset)..];
        let next = rest.get(most).map_or(self.end, |_| rest[most - 1].offset + 1);
        Batch {
            start: offset,
            next,
            records: rest.iter().take(most).cloned().collect(),
            epoch: None,
        }
    }
}
