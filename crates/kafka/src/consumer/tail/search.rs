//! Finding where a partition was cut, by looking at single records.

use std::ops::Range;

use switchyard_model::{LeaderEpoch, Offset, Position};
use switchyard_storage::Result;

use super::buffer::RecordStamp;

pub(super) trait Records {
    /// The first record at or after `offset`, as the log is now.
    async fn first_from(&mut self, offset: Offset) -> Result<Option<RecordStamp>>;
}

/// Whether the first record from a reader's last one on shows that nothing before it was lost.
pub(super) fn confirms(record: RecordStamp, position: &Position) -> bool {
    position.epoch.is_none_or(|epoch| record.epoch <= epoch) && !replaces_last(record, position)
}

fn replaces_last(record: RecordStamp, position: &Position) -> bool {
    position.last_record.is_some_and(|(at, time)| at == record.offset && time != record.timestamp)
}

/// The first offset before `position` that was lost, if any was.
pub(super) async fn find_cut(
    records: &mut impl Records,
    position: &Position,
    bounds: Range<Offset>,
    leader_epoch: LeaderEpoch,
) -> Result<Option<Offset>> {
    let is_short = bounds.end < position.offset;
    let epoch = match position.epoch {
        Some(epoch) => epoch,
        // The latest election is the likeliest to have come with the cut.
        None if is_short => leader_epoch - 1,
        None => return Ok(None),
    };
    // Timestamps may be the producers' own, so they count only where there has been no election.
    let time = position.last_record.map(|(_, time)| time).filter(|_| leader_epoch <= epoch);
    let is_new = |it: RecordStamp| it.epoch > epoch || time.is_some_and(|time| it.timestamp > time);

    let end = position.offset.min(bounds.end);
    let (mut low, mut high, mut found_new) = (bounds.start.min(end), end, false);
    while low < high {
        let middle = low + (high - low) / 2;
        match records.first_from(middle).await?.filter(|record| record.offset < end) {
            Some(record) if !is_new(record) => low = record.offset + 1,
            record => (high, found_new) = (middle, found_new || record.is_some()),
        }
    }
    if found_new || is_short {
        return Ok(Some(low));
    }
    // Another record is in the place of the last, and nothing tells how many more are.
    let Some((last, _)) = position.last_record else { return Ok(None) };
    let record = records.first_from(last).await?;
    Ok(record.is_some_and(|record| replaces_last(record, position)).then_some(bounds.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Records for Vec<RecordStamp> {
        async fn first_from(&mut self, offset: Offset) -> Result<Option<RecordStamp>> {
            Ok(self.iter().copied().find(|record| record.offset >= offset))
        }
    }

    /// Logs with gaps are cut and grow again, with an election or on a cluster that counts none.
    #[tokio::test]
    async fn no_new_record_is_before_the_cut_and_no_old_one_after_it() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (has_epochs, read_to) = (random.bool(), random.u64(1..40));
            let stamp = |offset, epoch, timestamp| RecordStamp {
                offset,
                epoch: if has_epochs { epoch } else { -1 },
                timestamp,
            };
            let last = stamp(read_to - 1, (read_to as i32 - 1) / 8, read_to - 1);
            let last_record = Some((last.offset, last.timestamp));
            let position = Position { offset: read_to, epoch: Some(last.epoch), last_record };

            let kept = random.u64(..=read_to);
            let end = kept + random.u64(..50);
            let old = (0..kept).map(|at| stamp(at, at as i32 / 8, at));
            let new = (kept..end).map(|at| stamp(at, 9, if has_epochs { 0 } else { 100 + at }));
            let mut log: Vec<_> = old.chain(new).filter(|_| random.u8(..5) > 0).collect();
            let leader_epoch = stamp(0, 9, 0).epoch;
            let cut = find_cut(&mut log, &position, 0..end, leader_epoch).await.unwrap();

            let resumed = cut.unwrap_or(read_to);
            assert!(resumed <= end && (kept < read_to || cut.is_none()), "seed {seed}");
            let is_right = |it: &RecordStamp| (it.offset < kept) == (it.offset < resumed);
            assert!(log.iter().all(is_right), "seed {seed}");
        }
    }

    #[tokio::test]
    async fn a_log_that_differs_in_no_telling_way_is_read_from_its_start() {
        let mut log =
            Vec::from_iter((2..9).map(|offset| RecordStamp { offset, epoch: 0, timestamp: 1 }));
        let position = Position { offset: 6, epoch: Some(0), last_record: Some((5, 7)) };
        assert_eq!(find_cut(&mut log, &position, 2..9, 0).await, Ok(Some(2)));
    }
}
