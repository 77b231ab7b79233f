//! Grants, head readers and the leader.

use std::pin::pin;

use crate::backend::Backend;
use crate::support::*;

on_both_back_ends!(
    a_lone_member_gets_every_partition_and_each_once,
    a_partition_is_not_granted_again_until_released,
    leaving_revokes_and_waits_for_the_release,
    the_head_waits_for_records_and_is_safe_to_cancel,
    the_head_can_jump_back_and_forth_in_bounded_batches,
    an_idle_head_holds_up_no_other,
    the_next_leader_waits_for_the_first_to_resign,
);

async fn a_lone_member_gets_every_partition_and_each_once(backend: &mut Backend) {
    let (first, second) = (backend.log("first", 2).await, backend.log("second", 1).await);
    let (mut member, mut grants) = own(&*backend.storage, &first, 2).await;
    assert_waits(member.next_grant()).await;

    backend.log("first", 3).await;
    member.follow(following(&[(&first, 3), (&second, 1)]));
    for _ in 0..2 {
        grants.push(soon(member.next_grant()).await);
    }
    let mut owned: Vec<_> = grants.iter().map(|grant| (&grant.log, grant.partition)).collect();
    owned.sort();
    assert_eq!(owned, [(&first, 0), (&first, 1), (&first, 2), (&second, 0)]);

    member.follow(following(&[(&first, 3)]));
    let (kept, dropped): (Vec<_>, Vec<_>) = grants.iter().partition(|grant| grant.log == first);
    soon(dropped[0].revoked.cancelled()).await;
    assert!(kept.iter().all(|grant| !grant.revoked.is_cancelled()));
}

async fn a_partition_is_not_granted_again_until_released(backend: &mut Backend) {
    let log = backend.log("log", 1).await;
    let (mut member, grants) = own(&*backend.storage, &log, 1).await;
    member.follow(following(&[]));
    soon(grants[0].revoked.cancelled()).await;
    member.follow(following(&[(&log, 1)]));
    assert_waits(member.next_grant()).await;

    drop(grants);
    let again = soon(member.next_grant()).await;
    assert_eq!((&again.log, again.partition, again.revoked.is_cancelled()), (&log, 0, false));
}

async fn leaving_revokes_and_waits_for_the_release(backend: &mut Backend) {
    let log = backend.log("log", 1).await;
    let (member, grants) = own(&*backend.storage, &log, 1).await;
    grants[0].checkpoints.claim().await.unwrap();
    let mut leaving = tokio::spawn(member.leave());
    soon(grants[0].revoked.cancelled()).await;
    assert_waits(&mut leaving).await;

    grants[0].checkpoints.save("drained".into()).await.unwrap();
    drop(grants);
    soon(leaving).await.unwrap();
    backend.restart().await;
    let (_member, grants) = own(&*backend.storage, &log, 1).await;
    assert_eq!(grants[0].checkpoints.claim().await.unwrap().unwrap(), "drained");
}

async fn the_head_waits_for_records_and_is_safe_to_cancel(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    let (_member, mut grants) = own(storage, &log, 1).await;
    let mut offset = 0;
    for id in 0..3 {
        assert_waits(grants[0].head.read_from(offset)).await;
        let reading = soon(grants[0].head.read_from(offset));
        let (batch, appended) = tokio::join!(reading, storage.append(&log, vec![record(id)]));
        appended.unwrap();
        let batch = batch.unwrap();
        assert_eq!((batch.start, ids(&batch.records)), (offset, vec![id]));
        offset = batch.next;
    }
}

async fn the_head_can_jump_back_and_forth_in_bounded_batches(backend: &mut Backend) {
    let (storage, log) = (&*backend.storage, backend.log("log", 1).await);
    for round in 0..10 {
        let records = (0..20).map(|id| sized(round * 20 + id, 50_000)).collect();
        storage.append(&log, records).await.unwrap();
    }
    let all = read_all(storage, &log, 0).await;
    let (_member, mut grants) = own(storage, &log, 1).await;
    for from in [150, 0, 199, 20] {
        let (mut offset, mut seen) = (all[from].offset, Vec::new());
        while from + seen.len() < all.len() {
            let batch = soon(grants[0].head.read_from(offset)).await.unwrap();
            assert!(batch.next > offset && batch.records.len() < all.len());
            offset = batch.next;
            seen.extend(ids(&batch.records));
        }
        assert_eq!(seen, Vec::from_iter(from..200));
    }
}

async fn an_idle_head_holds_up_no_other(backend: &mut Backend) {
    let storage = &*backend.storage;
    let (idle, busy) = (backend.log("idle", 1).await, backend.log("busy", 1).await);
    let (mut member, mut grants) = own(storage, &idle, 1).await;
    member.follow(following(&[(&idle, 1), (&busy, 1)]));
    let mut other = soon(member.next_grant()).await;
    storage.append(&idle, vec![record(0)]).await.unwrap();
    let paused_at = soon(grants[0].head.read_from(0)).await.unwrap().next;

    let mut offset = 0;
    for id in 1..=10 {
        storage.append(&idle, vec![sized(id, 1_000_000)]).await.unwrap();
        storage.append(&busy, vec![record(id)]).await.unwrap();
        let batch = soon(other.head.read_from(offset)).await.unwrap();
        assert_eq!(ids(&batch.records), [id]);
        offset = batch.next;
    }
    assert_eq!(ids(&soon(grants[0].head.read_from(paused_at)).await.unwrap().records)[0], 1);
}

async fn the_next_leader_waits_for_the_first_to_resign(backend: &mut Backend) {
    let first = soon(backend.storage.campaign()).await.unwrap();
    let mut second = pin!(backend.storage.campaign());
    assert_waits(&mut second).await;
    assert!(!first.lost.is_cancelled());

    drop(first);
    assert!(!soon(second).await.unwrap().lost.is_cancelled());
}
