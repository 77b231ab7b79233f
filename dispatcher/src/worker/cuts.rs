//! What a worker does when Kafka has lost a partition's tail.

use switchyard_delivery::metrics::Tally;
use switchyard_model::{LeaderEpoch, Offset};
use switchyard_storage::HeadReader;

use super::Worker;
use super::errands::Claim;
use crate::engine::Remains;
use crate::metrics::{self};

impl Worker {
    /// Begins a new tenure from what is left, so that reads and attempts under way count for nothing.
    pub(super) fn on_cut(
        &mut self,
        partition: u32,
        reader: Box<dyn HeadReader>,
        at: Offset,
        epoch: Option<LeaderEpoch>,
    ) {
        self.postpone(|ticket| ticket.is_on(partition));
        let remains = self.engine.cut(partition, at, epoch, self.services.clock.now());
        let Some(Remains { checkpoint, news, missed }) = remains else { return };
        if let Some(cut) = news {
            let broker = self.engine.broker();
            metrics::count_cuts(broker, 1);
            tracing::error!(
                namespace = broker.namespace,
                broker = broker.name,
                topic = broker.topic(),
                partition,
                offset = at,
                records = cut.records,
                "the log was truncated: Kafka lost its newest records; reading on from the cut"
            );
        }
        for (slot, events) in missed {
            self.deliverer(slot).inspect(|deliverer| deliverer.count(Tally::Missed, events));
        }
        if let Some(grant) = self.regrant(partition, reader) {
            self.begin_tenure(Claim { grant, checkpoint: Some(checkpoint) });
            self.engine.mark_unsaved(partition);
        }
    }
}
