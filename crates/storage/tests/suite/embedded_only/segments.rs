//! Logs of several segments: searching them and expiring them.

use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use switchyard_model::{Batch, LogSpec, Record};
use switchyard_storage::Storage;

use super::{Folder, LOG, assert_damaged, edit};
use crate::support::*;

/// A closed folder of three segments, and its records.
async fn three_segments() -> (Folder, Vec<Record>) {
    let (folder, storage) = Folder::create().await;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut next_id = 0..;
    while folder.segments().len() < 3 {
        let sizes = (0..20).map(|_| [50, 3000, 100_000][rng.usize(..3)]);
        let group = sizes.zip(&mut next_id).map(|(size, id)| sized(id, size)).collect();
        storage.append(LOG, group).await.unwrap();
    }
    let records = read_all(&storage, LOG, 0).await;
    assert_eq!(ids(&records), Vec::from_iter(0..next_id.start));
    storage.close().await;
    (folder, records)
}

#[tokio::test]
async fn searches_agree_with_a_scan_even_when_index_files_are_bad() {
    let (folder, records) = three_segments().await;
    let indexes: Vec<_> = folder.segments().iter().map(|log| log.with_extension("index")).collect();
    let stored = fs::read(&indexes[0]).unwrap();
    fs::remove_file(&indexes[0]).unwrap();
    edit(&indexes[1], |bytes| bytes[40] ^= 1);

    let storage = folder.open().await;
    for record in &records {
        let batch = storage.read(LOG, 0, record.offset, 1).await.unwrap();
        assert!(batch.records == std::slice::from_ref(record), "at {}", record.offset);
    }
    for time in
        records.iter().step_by(20).flat_map(|record| [record.timestamp, record.timestamp + 1])
    {
        let expected = records.partition_point(|record| record.timestamp < time) as u64;
        assert_eq!(storage.offsets_at(LOG, time).await.unwrap(), [expected]);
    }
    assert!(fs::read(&indexes[0]).unwrap() == stored);
}

#[tokio::test]
async fn damage_in_a_closed_segment_is_met_only_by_the_read_that_reaches_it() {
    let (folder, records) = three_segments().await;
    let first = folder.segments().remove(0);
    edit(&first, |bytes| bytes[60] ^= 1);

    let storage = folder.open().await;
    storage.append(LOG, vec![record(0)]).await.unwrap();
    assert_damaged(storage.read(LOG, 0, 0, 1).await, &first, "offset 0 (byte 0)");
    assert!(storage.read(LOG, 0, 1, 1).await.unwrap().records == records[1..2]);
}

#[tokio::test]
async fn a_missing_segment_is_damage_and_not_a_gap() {
    let (folder, _) = three_segments().await;
    let segments = folder.segments();
    fs::remove_file(&segments[1]).unwrap();
    let base = segments[1].file_name().unwrap().to_str().unwrap()[..20].parse().unwrap();
    let read = folder.open().await.read(LOG, 0, base, 1).await;
    assert_damaged(read, &segments[0], &format!("offset {base} "));
}

#[tokio::test]
async fn a_quiet_log_expires_and_its_offsets_go_on() {
    let (folder, records) = three_segments().await;
    let (storage, end) = (folder.open().await, records.len() as u64);
    let retained = |name, retention| LogSpec { retention: Some(retention), ..spec(name, 1) };
    storage.ensure_log(&retained("lasting", Duration::from_secs(3600))).await.unwrap();
    storage.append("lasting", vec![record(1)]).await.unwrap();
    storage.ensure_log(&retained(LOG, Duration::from_millis(1))).await.unwrap();
    eventually("all expires", async || storage.bounds(LOG).await.unwrap()[0] == (end..end)).await;

    let gap = Batch { start: end, next: end, records: Vec::new(), epoch: None };
    assert_eq!(storage.read(LOG, 0, 0, 1).await.unwrap(), gap);
    assert_eq!(own(&storage, LOG, 1).await.1[0].head.read_from(0).await.unwrap(), gap);
    assert_eq!(storage.offsets_at(LOG, 0).await.unwrap(), [end]);
    storage.close().await;
    assert_eq!(fs::read_dir(folder.path("logs/log/0")).unwrap().count(), 1);

    let storage = folder.open().await;
    storage.append(LOG, vec![record(0)]).await.unwrap();
    assert_eq!(storage.bounds(LOG).await.unwrap()[0].end, end + 1);
    assert_eq!(ids(&read_all(&storage, "lasting", 0).await), [1]);
}

#[tokio::test]
async fn appends_beyond_the_pending_budget_wait_their_turn() {
    let (_folder, storage) = Folder::create().await;
    let large = sized(0, 2_000_000);
    let append = |count| storage.append(LOG, vec![large.clone(); count]);
    for appended in join_all([5, 9, 1, 5].map(append)).await {
        appended.unwrap();
    }
    assert_eq!(storage.bounds(LOG).await.unwrap(), vec![0..20; 1]);
}
