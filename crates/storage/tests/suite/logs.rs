//! Creating, changing and deleting logs.

use switchyard_model::LogSpec;
use switchyard_storage::StorageError;

use crate::backend::Backend;
use crate::support::{eventually, ids, keyed, read_all, record, sized};

on_both_back_ends!(
    ensuring_again_changes_nothing,
    partitions_can_only_be_added,
    a_namesake_is_a_new_and_empty_log,
    a_missing_log_is_named,
    an_external_log_is_never_created_or_changed,
    a_bad_name_is_refused,
    the_record_limit_can_be_raised,
    records_and_incarnation_survive_a_restart,
);

async fn ensuring_again_changes_nothing(backend: &mut Backend) {
    let (storage, spec) = (&*backend.storage, backend.spec("log", 1));
    let created = storage.ensure_log(&spec).await.unwrap();
    assert_eq!(storage.bounds(&spec.name).await.unwrap(), vec![0..0; 1]);
    storage.append(&spec.name, vec![record(1)]).await.unwrap();
    assert_eq!(storage.ensure_log(&spec).await.unwrap(), created);
    assert_eq!(ids(&read_all(storage, &spec.name, 0).await), [1]);
}

async fn partitions_can_only_be_added(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.spec("log", 1).name);
    let before = storage.ensure_log(&backend.spec("log", 1)).await.unwrap();
    storage.append(&log, vec![record(1)]).await.unwrap();

    let after = storage.ensure_log(&backend.spec("log", 3)).await.unwrap();
    assert_eq!((after.partitions, after.incarnation), (3, before.incarnation));
    assert_eq!(storage.bounds(&log).await.unwrap().len(), 3);
    assert_eq!(ids(&read_all(storage, &log, 0).await), [1]);
    let records = (0..30).map(|id| keyed(id, &format!("key-{id}"))).collect();
    assert!(storage.append(&log, records).await.unwrap().contains(&2));

    let fewer = storage.ensure_log(&backend.spec("log", 2)).await;
    assert!(matches!(fewer, Err(StorageError::Invalid(_))), "{fewer:?}");
}

async fn a_namesake_is_a_new_and_empty_log(backend: &mut Backend) {
    let (storage, spec) = (&*backend.storage, backend.spec("log", 1));
    let first = storage.ensure_log(&spec).await.unwrap();
    storage.append(&spec.name, vec![record(1)]).await.unwrap();
    storage.delete_log(&spec.name).await.unwrap();
    storage.delete_log(&spec.name).await.unwrap();

    let second = storage.ensure_log(&spec).await.unwrap();
    assert_ne!(first.incarnation, second.incarnation);
    storage.append(&spec.name, vec![record(2)]).await.unwrap();
    assert_eq!(ids(&read_all(storage, &spec.name, 0).await), [2]);
}

async fn a_missing_log_is_named(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.spec("missing", 1).name);
    let missing = StorageError::NoSuchLog(log.clone());
    assert_eq!(storage.append(&log, vec![record(1)]).await.unwrap_err(), missing);
    assert_eq!(storage.read(&log, 0, 0, 1).await.unwrap_err(), missing);
    assert_eq!(storage.bounds(&log).await.unwrap_err(), missing);
    assert_eq!(storage.offsets_at(&log, 0).await.unwrap_err(), missing);
    assert!(storage.checkpoints(&log).await.unwrap().is_empty());
    storage.delete_log(&log).await.unwrap();
    storage.forget_log(&log).await.unwrap();
}

async fn an_external_log_is_never_created_or_changed(backend: &mut Backend) {
    let storage = &*backend.storage;
    let external = LogSpec { external: true, ..backend.spec("log", 5) };
    let missing = StorageError::NoSuchLog(external.name.clone());
    assert_eq!(storage.ensure_log(&external).await.unwrap_err(), missing);
    assert_eq!(storage.bounds(&external.name).await.unwrap_err(), missing);

    backend.log("log", 2).await;
    assert_eq!(storage.ensure_log(&external).await.unwrap().partitions, 2);
    assert_eq!(storage.bounds(&external.name).await.unwrap().len(), 2);
}

async fn a_bad_name_is_refused(backend: &mut Backend) {
    for name in ["", ".", "..", "a/b", "a b", "é", &"x".repeat(250)] {
        let spec = LogSpec { name: name.to_owned(), ..backend.spec("log", 1) };
        let refused = backend.storage.ensure_log(&spec).await;
        assert!(matches!(refused, Err(StorageError::Invalid(_))), "{name:?}: {refused:?}");
    }
    let longest = format!("{:x<249}", backend.installation);
    let spec = LogSpec { name: longest, ..backend.spec("log", 1) };
    assert_eq!(backend.storage.ensure_log(&spec).await.unwrap().partitions, 1);
}

async fn the_record_limit_can_be_raised(backend: &mut Backend) {
    let (storage, spec) = (&*backend.storage, backend.spec("log", 1));
    storage.ensure_log(&LogSpec { max_record_bytes: 10_000, ..spec.clone() }).await.unwrap();
    let append = async || storage.append(&spec.name, vec![sized(1, 500_000)]).await;
    let refused = append().await;
    assert!(matches!(refused, Err(StorageError::TooLarge(_))), "{refused:?}");

    storage.ensure_log(&spec).await.unwrap();
    eventually("the larger record is taken", async || append().await.is_ok()).await;
    assert_eq!(ids(&read_all(storage, &spec.name, 0).await), [1]);
}

async fn records_and_incarnation_survive_a_restart(backend: &mut Backend) {
    let spec = backend.spec("log", 1);
    let info = backend.storage.ensure_log(&spec).await.unwrap();
    backend.storage.append(&spec.name, vec![record(1), keyed(2, "k")]).await.unwrap();
    let before = read_all(&*backend.storage, &spec.name, 0).await;

    backend.restart().await;
    // A process that only takes events never ensures the log.
    backend.storage.append(&spec.name, vec![record(3)]).await.unwrap();
    let after = read_all(&*backend.storage, &spec.name, 0).await;
    assert_eq!(ids(&after), [1, 2, 3]);
    assert_eq!(after[..2], before);
    assert_eq!(backend.storage.ensure_log(&spec).await.unwrap().incarnation, info.incarnation);
}
