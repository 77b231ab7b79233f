//! Each Trigger's place in a log as one offset per partition, which is all that a plain Kafka
//! consumer can resume from.

mod seeks;

use std::collections::BTreeMap;
use std::ops::Range;

use switchyard_model::progress::LogCut;
use switchyard_model::{BrokerRoute, Offset, TriggerRoute};
use switchyard_storage::{Result, Storage, StorageError};

pub use self::seeks::{SeekProgress, SeekState};
use crate::checkpoint::Checkpoint;

/// A Broker's checkpoints at one moment.
pub struct Positions {
    bounds: Vec<Range<Offset>>,
    checkpoints: BTreeMap<u32, Checkpoint>,
}

impl Positions {
    pub async fn read(storage: &dyn Storage, broker: &BrokerRoute) -> Result<Self> {
        let mut checkpoints = BTreeMap::new();
        for (partition, stored) in storage.checkpoints(&broker.log).await? {
            let checkpoint = Checkpoint::decode(&stored).map_err(|error| {
                StorageError::Damaged(format!("{} partition {partition}: {error}", broker.log))
            })?;
            if checkpoint.report.progress.is_of(broker) {
                checkpoints.insert(partition, checkpoint);
            }
        }
        Ok(Self { bounds: storage.bounds(&broker.log).await?, checkpoints })
    }

    /// For each partition, the records from the Trigger's first unsettled one to the end.
    pub fn unsettled(&self, trigger: &TriggerRoute) -> Vec<Range<Offset>> {
        let unsettled = |(partition, bounds): (u32, &Range<Offset>)| {
            let floor = floor(self.checkpoints.get(&partition), trigger, partition);
            // A consumer whose offset is out of range may skip to the end.
            floor.max(bounds.start).min(bounds.end)..bounds.end
        };
        (0..).zip(&self.bounds).map(unsettled).collect()
    }
}

fn floor(checkpoint: Option<&Checkpoint>, trigger: &TriggerRoute, partition: u32) -> Offset {
    let corrected = checkpoint.and_then(|it| LogCut::correct(&it.report.cuts, trigger, partition));
    let trigger = corrected.as_ref().unwrap_or(trigger);
    let start = trigger.rules.first().map_or(0, |first| first.start(partition));
    let Some(checkpoint) = checkpoint else { return start };
    let lane = checkpoint.lanes.iter().find(|(uid, _)| *uid == trigger.uid);
    let held = lane.and_then(|(_, lane)| lane.floor()).into_iter();
    let unheard = trigger.rules.iter().filter(|version| version.revision > checkpoint.revision);
    held.chain(unheard.map(|version| version.start(partition)))
        .fold(checkpoint.report.progress.head.max(start), Offset::min)
}

#[cfg(test)]
mod tests {
    use switchyard_model::RuleVersion;

    use super::*;

    #[test]
    fn a_trigger_without_a_lane_is_at_the_head_if_the_checkpoint_knows_it() {
        let mut checkpoint = Checkpoint { revision: 5, ..Checkpoint::default() };
        checkpoint.report.progress.head = 70;
        let positions =
            Positions { bounds: vec![20..100; 2], checkpoints: [(0, checkpoint)].into() };
        let unsettled = |revision, from| {
            let rules = vec![RuleVersion { revision, from: vec![from; 2], ..Default::default() }];
            positions.unsettled(&TriggerRoute { rules, ..TriggerRoute::default() })
        };
        assert_eq!(unsettled(5, 30), [70..100, 30..100]);
        assert_eq!(unsettled(6, 30), [30..100, 30..100]);
        assert_eq!(unsettled(5, 90), [90..100, 90..100]);
        assert_eq!(unsettled(6, 10), [20..100, 20..100]);
    }
}
