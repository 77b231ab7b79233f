//! Appending and reading.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use switchyard_event::{Event, FieldKind};
use switchyard_model::{Batch, NewRecord};
use switchyard_storage::StorageError;

use crate::backend::Backend;
use crate::support::*;

on_both_back_ends!(
    a_record_comes_back_as_it_went_in,
    a_read_is_bounded_but_never_starved,
    a_read_at_or_past_the_end_is_empty,
    one_oversized_record_refuses_the_whole_append,
    a_record_near_the_limit_is_stored,
    keys_go_where_java_clients_put_them,
    records_without_a_key_are_spread,
    concurrent_appends_keep_their_own_order,
    a_cancelled_append_harms_no_other,
    offsets_are_found_by_time,
    close_finishes_pending_appends,
);

/// An event's content, leaving out the order of its fields.
fn content(event: &Event) -> impl PartialEq + std::fmt::Debug {
    let kinds = [FieldKind::Attribute, FieldKind::WireForm, FieldKind::Header, FieldKind::Note];
    let of_kind = |kind| event.fields(kind).map(move |(name, value)| (kind as u8, name, value));
    (kinds.into_iter().flat_map(of_kind).collect::<BTreeSet<_>>(), event.data())
}

async fn a_record_comes_back_as_it_went_in(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    let mut full = event(0);
    full.attribute("subject", "grüße 100%").attribute("datacontenttype", "image/png");
    full.push(FieldKind::WireForm, "subject", b"gr%c3%bc%c3%9fe 100%").note("reason", "test");
    full.push(FieldKind::Header, "traceparent", b"00-ab-cd-01").data(Some(noise(1000)));
    let sent = vec![
        NewRecord { key: Some(Bytes::from_static(b"\xff\0key")), event: full.build() },
        NewRecord { key: None, event: event(1).build() },
        NewRecord { key: Some(Bytes::new()), event: event(2).data(Some(Bytes::new())).build() },
    ];
    let started = now_millis();
    assert_eq!(storage.append(&log, sent.clone()).await.unwrap(), [0, 0, 0]);
    let during = started..=now_millis();

    let stored = read_all(storage, &log, 0).await;
    assert_eq!(ids(&stored), [0, 1, 2]);
    assert!(stored.is_sorted_by(|a, b| a.offset < b.offset));
    for (stored, sent) in stored.iter().zip(&sent) {
        assert_eq!(stored.key, sent.key);
        assert_eq!(content(stored.event.as_ref().unwrap()), content(&sent.event));
        assert!(during.contains(&stored.timestamp), "{} not in {during:?}", stored.timestamp);
    }
    assert!(storage.append(&log, Vec::new()).await.unwrap().is_empty());
}

async fn a_read_is_bounded_but_never_starved(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    storage.append(&log, (0..100).map(|id| sized(id, 10_000)).collect()).await.unwrap();
    let all = read_all(storage, &log, 0).await;
    for (from, max_bytes, most) in [(0, 0, 1), (99, 1, 1), (37, 50_000, 10), (2, 1, 1)] {
        let batch = storage.read(&log, 0, all[from].offset, max_bytes).await.unwrap();
        let count = batch.records.len();
        assert!((1..=most).contains(&count), "{count} records for {max_bytes} bytes");
        assert_eq!(batch.records, all[from..from + count]);
        assert_eq!(batch.start, all[from].offset);
        assert!(batch.next > all[from + count - 1].offset);
        assert!(all.get(from + count).is_none_or(|following| batch.next <= following.offset));
    }
}

async fn a_read_at_or_past_the_end_is_empty(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    let empty = |offset| Batch { start: offset, next: offset, records: Vec::new(), epoch: None };
    assert_eq!(storage.read(&log, 0, 0, 1000).await.unwrap(), empty(0));
    storage.append(&log, vec![record(1)]).await.unwrap();
    let end = storage.bounds(&log).await.unwrap()[0].end;
    for offset in [end, end + 1000] {
        assert_eq!(storage.read(&log, 0, offset, 1000).await.unwrap(), empty(offset));
    }
    storage.append(&log, vec![record(2)]).await.unwrap();
    assert_eq!(ids(&storage.read(&log, 0, end, 1000).await.unwrap().records), [2]);
}

async fn one_oversized_record_refuses_the_whole_append(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    let refused = storage.append(&log, vec![record(1), sized(2, 2 * MAX_RECORD_BYTES)]).await;
    assert!(matches!(refused, Err(StorageError::TooLarge(_))), "{refused:?}");
    storage.append(&log, vec![record(3)]).await.unwrap();
    assert_eq!(ids(&read_all(storage, &log, 0).await), [3]);
}

async fn a_record_near_the_limit_is_stored(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    let size = MAX_RECORD_BYTES - 1024;
    storage.append(&log, vec![sized(1, size)]).await.unwrap();
    let stored = read_all(storage, &log, 0).await.remove(0).event.unwrap();
    assert!(stored.data() == Some(&noise(size)));
}

/// The expected partitions are where librdkafka's Java-compatible partitioner puts these keys,
/// which is what the Kafka half of this test runs.
async fn keys_go_where_java_clients_put_them(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 7).await);
    let keys = ["", "a", "ab", "abc", "abcd", "order-1", "order-2", "customer/4711", "größe", "€"];
    let records = keys.iter().enumerate().map(|(id, key)| keyed(id, key)).collect();
    let partitions = storage.append(&log, records).await.unwrap();
    assert_eq!(partitions, [2, 5, 0, 4, 5, 4, 1, 0, 4, 2]);
    for partition in 0..7 {
        let expected: Vec<_> = (0..keys.len()).filter(|&id| partitions[id] == partition).collect();
        assert_eq!(ids(&read_all(storage, &log, partition).await), expected);
    }
}

async fn records_without_a_key_are_spread(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 3).await);
    let mut placed: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    let mut id = 0;
    eventually("every partition is used", async || {
        id += 1;
        let partitions = storage.append(&log, vec![sized(id, 5000)]).await.unwrap();
        placed.entry(partitions[0]).or_default().push(id);
        placed.len() == 3
    })
    .await;
    for (partition, expected) in placed {
        assert_eq!(ids(&read_all(storage, &log, partition).await), expected);
    }
}

async fn concurrent_appends_keep_their_own_order(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, &backend.log("log", 1).await);
    let sender = async |sender: usize| {
        for step in 0..10 {
            storage.append(log, vec![record(sender * 10 + step)]).await.unwrap();
        }
    };
    join_all((0..64).map(sender)).await;
    let mut stored = ids(&read_all(storage, log, 0).await);
    stored.sort_by_key(|id| id / 10);
    assert_eq!(stored, Vec::from_iter(0..640));
}

async fn a_cancelled_append_harms_no_other(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    for id in 0..20 {
        let _ = storage.append(&log, vec![record(100 + id)]).now_or_never();
        storage.append(&log, vec![record(id)]).await.unwrap();
    }
    let mut stored = ids(&read_all(storage, &log, 0).await);
    stored.retain(|&id| id < 100);
    assert_eq!(stored, Vec::from_iter(0..20));
}

async fn offsets_are_found_by_time(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 2).await);
    let ends = async || Vec::from_iter(storage.bounds(&log).await.unwrap().iter().map(|b| b.end));
    let mut marks = vec![(0, vec![0, 0])];
    for _ in 0..3 {
        storage.append(&log, vec![keyed(1, "k"), keyed(2, "k")]).await.unwrap();
        marks.push((fresh_millisecond().await, ends().await));
    }
    for (time, offsets) in marks {
        assert_eq!(storage.offsets_at(&log, time).await.unwrap(), offsets, "at {time}");
    }
}

async fn close_finishes_pending_appends(backend: &mut Backend) {
    let (storage, log) = (backend.storage.clone(), backend.log("log", 1).await);
    storage.append(&log, vec![record(0)]).await.unwrap();
    let pending = storage.append(&log, (1..100).map(record).collect());
    let (appended, ()) = tokio::join!(biased; pending, storage.close());
    appended.unwrap();
    backend.restart().await;
    assert_eq!(ids(&read_all(&*backend.storage, &log, 0).await), Vec::from_iter(0..100));
}
