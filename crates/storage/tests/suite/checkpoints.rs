//! Saving, claiming and fencing checkpoints.

use std::collections::BTreeMap;

use bytes::Bytes;
use switchyard_storage::{Storage, StorageError};

use crate::backend::Backend;
use crate::support::*;

on_both_back_ends!(
    each_partition_keeps_its_newest_checkpoint,
    checkpoints_of_any_size_come_back_whole,
    an_earlier_owner_cannot_replace_its_successors_checkpoint,
    forgetting_a_log_removes_only_its_checkpoints,
    deleting_a_log_removes_its_checkpoints,
);

async fn await_checkpoints(storage: &dyn Storage, log: &str, expected: &[(u32, Bytes)]) {
    let expected = BTreeMap::from_iter(expected.iter().cloned());
    let shown = async || storage.checkpoints(log).await.unwrap() == expected;
    eventually("the checkpoints are shown", shown).await;
}

async fn each_partition_keeps_its_newest_checkpoint(backend: &mut Backend) {
    let log = backend.log("log", 3).await;
    let (member, grants) = own(&*backend.storage, &log, 3).await;
    for grant in &grants {
        assert_eq!(grant.checkpoints.claim().await.unwrap(), None);
        grant.checkpoints.report_position(0);
    }
    for (partition, content) in [(0, "first"), (2, "other"), (0, "second"), (0, "3rd")] {
        grants[partition].checkpoints.save(content.into()).await.unwrap();
    }
    let newest = [(0, Bytes::from("3rd")), (2, Bytes::from("other"))];
    await_checkpoints(&*backend.storage, &log, &newest).await;

    drop(grants);
    member.leave().await;
    backend.restart().await;
    await_checkpoints(&*backend.storage, &log, &newest).await;
}

async fn checkpoints_of_any_size_come_back_whole(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    let (_member, grants) = own(storage, &log, 1).await;
    let checkpoints = &grants[0].checkpoints;
    checkpoints.claim().await.unwrap();
    for size in [5_000_000, 3_000_001, 20, 0, 700_000] {
        checkpoints.save(noise(size)).await.unwrap();
        await_checkpoints(storage, &log, &[(0, noise(size))]).await;
        assert!(checkpoints.claim().await.unwrap() == Some(noise(size)), "{size} bytes");
    }
}

async fn an_earlier_owner_cannot_replace_its_successors_checkpoint(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    let (mut member, grants) = own(storage, &log, 1).await;
    let earlier = grants[0].checkpoints.clone();
    earlier.claim().await.unwrap();
    earlier.save("earlier".into()).await.unwrap();
    member.follow(following(&[]));
    soon(grants[0].revoked.cancelled()).await;
    drop(grants);
    member.follow(following(&[(&log, 1)]));

    let successor = soon(member.next_grant()).await;
    assert_eq!(successor.checkpoints.claim().await.unwrap().unwrap(), "earlier");
    successor.checkpoints.save("later".into()).await.unwrap();
    let fenced = async || earlier.save("stale".into()).await == Err(StorageError::Fenced);
    eventually("the earlier owner is fenced", fenced).await;
    assert_eq!(successor.checkpoints.claim().await.unwrap().unwrap(), "later");
    await_checkpoints(storage, &log, &[(0, "later".into())]).await;
}

/// A log with one record and a checkpoint, which nobody owns.
async fn checkpointed_log(backend: &mut Backend) -> String {
    let log = backend.log("log", 1).await;
    backend.storage.append(&log, vec![record(1)]).await.unwrap();
    let (member, grants) = own(&*backend.storage, &log, 1).await;
    grants[0].checkpoints.claim().await.unwrap();
    for content in ["older", "saved"] {
        grants[0].checkpoints.save(content.into()).await.unwrap();
    }
    await_checkpoints(&*backend.storage, &log, &[(0, "saved".into())]).await;
    drop(grants);
    member.leave().await;
    log
}

async fn assert_no_checkpoint(backend: &mut Backend, log: &str) {
    await_checkpoints(&*backend.storage, log, &[]).await;
    backend.restart().await;
    let (_member, grants) = own(&*backend.storage, log, 1).await;
    assert_eq!(grants[0].checkpoints.claim().await.unwrap(), None);
}

async fn forgetting_a_log_removes_only_its_checkpoints(backend: &mut Backend) {
    let log = checkpointed_log(backend).await;
    backend.storage.forget_log(&log).await.unwrap();
    assert_no_checkpoint(backend, &log).await;
    assert_eq!(ids(&read_all(&*backend.storage, &log, 0).await), [1]);
}

async fn deleting_a_log_removes_its_checkpoints(backend: &mut Backend) {
    let log = checkpointed_log(backend).await;
    backend.storage.delete_log(&log).await.unwrap();
    backend.log("log", 1).await;
    assert_no_checkpoint(backend, &log).await;
}
