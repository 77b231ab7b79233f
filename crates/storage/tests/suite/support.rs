//! Records to store, and ways to wait and to read back.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use switchyard_event::EventBuilder;
use switchyard_model::{LogSpec, NewRecord, Record};
use switchyard_storage::{Grant, Membership, Storage};

pub(crate) const MAX_RECORD_BYTES: usize = 2 * 1024 * 1024;
/// How long to wait for something that must happen.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);
/// How long to watch for something that must not.
const QUIET_PERIOD: Duration = Duration::from_millis(300);

pub(crate) fn spec(name: &str, partitions: u32) -> LogSpec {
    let name = name.to_owned();
    LogSpec { name, partitions, max_record_bytes: MAX_RECORD_BYTES, ..LogSpec::default() }
}

pub(crate) fn event(id: impl ToString) -> EventBuilder {
    let mut event = EventBuilder::default();
    event.attribute("specversion", "1.0").attribute("id", &id.to_string());
    event.attribute("source", "/suite").attribute("type", "test");
    event
}

pub(crate) fn record(id: impl ToString) -> NewRecord {
    sized(id, 10)
}

pub(crate) fn sized(id: impl ToString, data_bytes: usize) -> NewRecord {
    NewRecord { key: None, event: event(id).data(Some(noise(data_bytes))).build() }
}

pub(crate) fn keyed(id: impl ToString, key: &str) -> NewRecord {
    NewRecord { key: Some(Bytes::copy_from_slice(key.as_bytes())), ..record(id) }
}

/// Bytes that do not compress, the same for each length.
pub(crate) fn noise(len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes.into()
}

pub(crate) fn ids(records: &[Record]) -> Vec<usize> {
    let id = |record: &Record| record.event.as_ref().unwrap().attribute("id").unwrap().parse();
    records.iter().map(|record| id(record).unwrap()).collect()
}

pub(crate) async fn read_all(storage: &dyn Storage, log: &str, partition: u32) -> Vec<Record> {
    let bounds = storage.bounds(log).await.unwrap()[partition as usize].clone();
    let (mut offset, mut records) = (bounds.start, Vec::new());
    while offset < bounds.end {
        let batch = storage.read(log, partition, offset, 1 << 20).await.unwrap();
        assert!(batch.next > offset, "no progress at {offset} of {bounds:?}");
        offset = batch.next;
        records.extend(batch.records);
    }
    records
}

pub(crate) fn now_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// A time after everything appended so far, and not after anything appended from now on.
pub(crate) async fn fresh_millisecond() -> u64 {
    let time = now_millis() + 1;
    eventually("the clock ticks", async || now_millis() >= time).await;
    time
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("never true: {what}"));
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("waited in vain")
}

/// Checks that `future` keeps waiting, then cancels it.
pub(crate) async fn assert_waits(future: impl Future) {
    assert!(tokio::time::timeout(QUIET_PERIOD, future).await.is_err(), "it did not wait");
}

pub(crate) fn following(logs: &[(&str, u32)]) -> BTreeMap<String, u32> {
    logs.iter().map(|&(log, partitions)| (log.to_owned(), partitions)).collect()
}

/// Joins, follows one log and takes all its grants, in order of partition.
pub(crate) async fn own(
    storage: &dyn Storage,
    log: &str,
    partitions: u32,
) -> (Box<dyn Membership>, Vec<Grant>) {
    let mut member = storage.join().await.unwrap();
    member.follow(following(&[(log, partitions)]));
    let mut grants = Vec::new();
    for _ in 0..partitions {
        grants.push(soon(member.next_grant()).await);
    }
    grants.sort_by_key(|grant| grant.partition);
    (member, grants)
}
