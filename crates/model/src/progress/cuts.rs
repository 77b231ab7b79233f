//! Where a partition has lost its tail, and what that means for the offsets that routes name.

use serde::{Deserialize, Serialize};

use crate::{LeaderEpoch, Offset, Revision, TriggerRoute};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogCut {
    /// The first offset that was lost, and given out again.
    pub at: Offset,
    /// At least this many were.
    pub records: u64,
    /// When it was found, in milliseconds since the Unix epoch.
    pub time: u64,
    /// Offsets that were taken in this leader epoch or before are older than the cut.
    pub epoch: Option<LeaderEpoch>,
    /// Where an epoch is unknown, those of this revision or before are.
    pub revision: Revision,
}

impl LogCut {
    /// The route with the offsets that were lost moved back to the cut, or `None` if it has none.
    /// So a filter applies to every event stored after it was, and a skip to none of them.
    pub fn correct(cuts: &[Self], route: &TriggerRoute, partition: u32) -> Option<TriggerRoute> {
        let index = partition as usize;
        let limit = |revision, epochs: &[LeaderEpoch]| {
            let later = cuts.iter().filter(|cut| cut.follows(revision, epochs.get(index).copied()));
            later.map(|cut| cut.at).min().unwrap_or(Offset::MAX)
        };
        let mut corrected = None;
        for (place, version) in route.rules.iter().enumerate() {
            let limit = limit(version.revision, &version.epochs);
            if version.start(partition) > limit {
                corrected.get_or_insert_with(|| route.clone()).rules[place].from[index] = limit;
            }
        }
        for (place, asked) in route.moves.iter().enumerate() {
            let (limit, offsets) = (limit(asked.revision, &asked.epochs), asked.on(partition));
            if offsets.end > limit {
                let mut all = asked.offsets.to_vec();
                all[index] = offsets.start.min(limit)..limit;
                corrected.get_or_insert_with(|| route.clone()).moves[place].offsets = all.into();
            }
        }
        corrected
    }

    fn follows(&self, revision: Revision, epoch: Option<LeaderEpoch>) -> bool {
        epoch.zip(self.epoch).map_or(revision <= self.revision, |(taken, lost)| taken <= lost)
    }
}
