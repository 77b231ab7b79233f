//! Torn writes are repaired; anything else is reported and left alone.

use std::fs;

use switchyard_model::NewRecord;
use switchyard_storage::Storage;

use super::{Folder, LOG, assert_damaged, edit};
use crate::support::*;

/// Checks that the log holds `kept` records and goes on from there, also after a restart.
async fn assert_repaired(folder: &Folder, kept: usize) {
    let storage = folder.open().await;
    storage.append(LOG, vec![record(kept)]).await.unwrap();
    storage.close().await;
    let storage = folder.open().await;
    assert_eq!(ids(&read_all(&storage, LOG, 0).await), Vec::from_iter(0..=kept));
    storage.close().await;
}

/// Checks that damage to the record at `offset` is reported, and that no byte changes.
async fn assert_reported(folder: &Folder, offset: usize) {
    let segment = folder.segments().remove(0);
    let before = fs::read(&segment).unwrap();
    let storage = folder.open().await;
    let detail = format!("offset {offset} ");
    assert_damaged(storage.append(LOG, vec![record(9)]).await, &segment, &detail);
    assert_damaged(storage.read(LOG, 0, offset as u64, 1).await, &segment, &detail);
    if offset > 0 {
        let sound = storage.read(LOG, 0, 0, usize::MAX).await.unwrap();
        assert_eq!(ids(&sound.records), Vec::from_iter(0..offset));
    }
    storage.close().await;
    assert!(fs::read(&segment).unwrap() == before);
}

#[tokio::test]
async fn a_tail_torn_at_any_length_is_repaired() {
    let (folder, sizes) =
        Folder::with_groups(vec![vec![record(0)], vec![record(1), record(2)]]).await;
    let segment = folder.segments().remove(0);
    let whole = fs::read(&segment).unwrap();
    for len in 0..=whole.len() {
        fs::write(&segment, &whole[..len]).unwrap();
        assert_repaired(&folder, len / sizes[0]).await;
    }
}

#[tokio::test]
async fn zeros_or_foreign_bytes_after_the_last_record_are_removed() {
    let (other, _) = Folder::with_groups(vec![vec![record(0)]]).await;
    let another_logs_record = fs::read(other.segments().remove(0)).unwrap();
    for tail in [vec![0; 4096], noise(7).to_vec(), noise(5000).to_vec(), another_logs_record] {
        let (folder, _) = Folder::with_groups(vec![vec![record(0), record(1)]]).await;
        edit(&folder.segments()[0], |bytes| bytes.extend(tail));
        assert_repaired(&folder, 2).await;
    }
}

#[tokio::test]
async fn a_blank_sector_is_torn_in_the_last_group_and_damage_before_it() {
    let groups = || vec![vec![record(0)], vec![sized(1, 2000), record(2)], vec![record(3)]];
    for sector in [0, 2] {
        let (folder, sizes) = Folder::with_groups(groups()).await;
        let blank = (sector * 512).max(sizes[0])..(sector + 1) * 512;
        edit(&folder.segments()[0], |bytes| bytes[blank].fill(0));
        assert_reported(&folder, 1).await;

        edit(&folder.segments()[0], |bytes| bytes.truncate(sizes[1]));
        assert_repaired(&folder, 1).await;
    }
}

#[tokio::test]
async fn a_flipped_bit_in_any_byte_is_never_taken_for_a_torn_tail() {
    let (folder, sizes) =
        Folder::with_groups(vec![vec![record(0)], vec![record(1), record(2)]]).await;
    let segment = folder.segments().remove(0);
    let whole = fs::read(&segment).unwrap();
    for position in 0..whole.len() {
        fs::write(&segment, &whole).unwrap();
        edit(&segment, |bytes| bytes[position] ^= 1 << (position % 8));
        assert_reported(&folder, position / sizes[0]).await;
    }
}

#[tokio::test]
async fn an_overwritten_byte_in_the_last_record_is_damage() {
    let (folder, sizes) = Folder::with_groups(vec![vec![record(0)], vec![record(1)]]).await;
    let segment = folder.segments().remove(0);
    let whole = fs::read(&segment).unwrap();
    for position in sizes[0]..sizes[1] {
        fs::write(&segment, &whole).unwrap();
        edit(&segment, |bytes| bytes[position] ^= 0x5A);
        assert_reported(&folder, 1).await;
    }
}

#[tokio::test]
async fn data_made_of_zeros_does_not_disguise_a_flipped_bit() {
    for from_end in [1, 2000, 4096] {
        let zeros =
            NewRecord { key: None, event: event(0).data(Some(vec![0; 4096].into())).build() };
        let (folder, sizes) = Folder::with_groups(vec![vec![zeros]]).await;
        edit(&folder.segments()[0], |bytes| bytes[sizes[0] - from_end] ^= 0x80);
        assert_reported(&folder, 0).await;
    }
}

#[tokio::test]
async fn a_damaged_log_stops_no_other_and_can_be_deleted() {
    let (folder, storage) = Folder::create().await;
    storage.ensure_log(&spec("other", 1)).await.unwrap();
    storage.append(LOG, vec![record(0)]).await.unwrap();
    storage.close().await;
    let segment = folder.segments().remove(0);
    edit(&segment, |bytes| bytes[50] ^= 1);

    let storage = folder.open().await;
    assert_damaged(storage.ensure_log(&spec(LOG, 1)).await, &segment, "offset 0 (byte 0)");
    storage.append("other", vec![record(1)]).await.unwrap();
    assert_eq!(ids(&read_all(&storage, "other", 0).await), [1]);

    storage.delete_log(LOG).await.unwrap();
    storage.ensure_log(&spec(LOG, 1)).await.unwrap();
    assert_eq!(storage.append(LOG, vec![record(2)]).await.unwrap(), [0]);
}
