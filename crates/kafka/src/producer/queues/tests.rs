use super::*;

const ROUND: Duration = Duration::from_millis(1);
const SIZE: usize = 300;

fn queues(partitions: u32, max_bytes: usize) -> Queues<usize> {
    let mut queues = Queues::new(ROUND);
    queues.reshape(partitions, max_bytes);
    queues
}

/// Queues the records, and returns all that are let go at `now`, with their partitions.
fn send(
    queues: &mut Queues<usize>,
    queue: Option<u32>,
    records: std::ops::Range<usize>,
    now: Instant,
) -> Vec<(u32, usize)> {
    records.for_each(|record| queues.push(queue, SIZE, record));
    let mut taken = Vec::new();
    let take = |partition, record, _| {
        taken.push((partition, record));
        Offer::Taken
    };
    queues.release(queue, || now, take);
    taken
}

#[test]
fn a_partition_with_five_unanswered_starts_no_round_and_holds_up_no_other() {
    let (mut queues, start) = (queues(2, usize::MAX), Instant::now());
    assert_eq!(send(&mut queues, Some(0), 0..4, start).len(), 4);
    assert_eq!(send(&mut queues, Some(0), 4..20, start + ROUND).len(), 16);
    let later = start + 2 * ROUND;
    assert_eq!(send(&mut queues, Some(0), 20..22, later), []);
    assert_eq!(send(&mut queues, Some(1), 30..31, later), [(1, 30)]);
    assert_eq!(send(&mut queues, Some(1), 31..32, later + ROUND), [], "the topic is busy");
    (0..20).for_each(|_| queues.answered(0, SIZE));
    assert_eq!(send(&mut queues, Some(0), 22..23, later), [(0, 20), (0, 21), (0, 22)]);
}

#[test]
fn records_with_no_key_share_rounds_and_pass_a_slow_partition() {
    let (mut queues, start) = (queues(2, usize::MAX), Instant::now());
    let first = send(&mut queues, None, 0..100, start);
    let slow = first[0].0;
    assert_eq!(first, Vec::from_iter((0..100).map(|record| (slow, record))));
    assert_eq!(send(&mut queues, None, 100..101, start + ROUND), []);
    assert_eq!(send(&mut queues, None, 0..0, start + PATIENCE), [(1 - slow, 100)]);
    queues.answered(1 - slow, SIZE);
    assert_eq!(send(&mut queues, None, 101..102, start + 2 * PATIENCE), [(1 - slow, 101)]);
}

#[test]
fn a_hot_key_does_not_starve_records_with_no_key() {
    let (mut queues, start) = (queues(2, usize::MAX), Instant::now());
    let hot = send(&mut queues, None, 0..1, start)[0].0;
    queues.answered(hot, SIZE);
    assert_eq!(send(&mut queues, Some(hot), 1..21, start + PATIENCE - 2 * ROUND).len(), 20);
    assert_eq!(send(&mut queues, None, 21..22, start + PATIENCE - ROUND), []);
    assert_eq!(send(&mut queues, None, 0..0, start + PATIENCE), [(1 - hot, 21)]);
}

#[test]
fn a_full_round_of_records_with_no_key_does_not_wait() {
    let (mut queues, full) = (queues(3, usize::MAX), BATCH_BYTES / SIZE);
    let taken = send(&mut queues, None, 0..2 * full + 1, Instant::now());
    assert_eq!(Vec::from_iter(taken.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len)), [full, full]);
}

#[test]
fn the_bytes_unanswered_stay_under_a_low_limit_and_the_overdue_leave() {
    let (mut queues, now) = (queues(1, 2 * SIZE), Instant::now());
    assert_eq!(send(&mut queues, Some(0), 0..5, now), [(0, 0), (0, 1)]);
    assert_eq!(queues.expire(|&record| record < 3), (vec![2], vec![Some(0)]));
    queues.answered(0, SIZE);
    queues.release(Some(0), || now, |_, record, _| Offer::Later(record));
    assert_eq!(send(&mut queues, Some(0), 0..0, now), [(0, 3)]);
}

#[test]
fn a_trickle_with_no_key_keeps_one_request_unanswered() {
    let (mut queues, start) = (queues(10, usize::MAX), Instant::now());
    let first = send(&mut queues, None, 0..1, start)[0].0;
    assert_eq!(send(&mut queues, None, 1..2, start + 2 * ROUND), []);
    assert_eq!(send(&mut queues, None, 2..3, start + 30 * ROUND), []);
    queues.answered(first, SIZE);
    let next = (first + 1) % 10;
    assert_eq!(send(&mut queues, None, 0..0, start + 31 * ROUND), [(next, 1), (next, 2)]);
}
