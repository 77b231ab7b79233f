//! Journals of opaque entries.

use bytes::Bytes;
use switchyard_model::Offset;
use switchyard_storage::{Journal, MAX_JOURNAL_ENTRY};

use crate::backend::Backend;
use crate::support::{assert_waits, noise, soon};

on_both_back_ends!(
    entries_keep_their_order_across_a_restart,
    a_reader_waits_for_what_another_handle_appends,
    truncation_keeps_what_follows,
);

async fn read_to_end(journal: &dyn Journal, mut offset: Offset) -> Vec<(Offset, Bytes)> {
    let end = journal.bounds().await.unwrap().end;
    let mut entries = Vec::new();
    while offset < end {
        entries.extend(soon(journal.read_from(offset)).await.unwrap());
        offset = entries.last().unwrap().0 + 1;
    }
    entries
}

async fn entries_keep_their_order_across_a_restart(backend: &mut Backend) {
    let journal = backend.storage.journal("one").await.unwrap();
    let sent = vec![Bytes::from("a"), Bytes::new(), noise(MAX_JOURNAL_ENTRY), Bytes::from("z")];
    let last = journal.append(sent.clone()).await.unwrap();
    assert_eq!(journal.bounds().await.unwrap(), 0..last + 1);
    let other = backend.storage.journal("other").await.unwrap();
    assert_eq!(other.bounds().await.unwrap(), 0..0);

    drop((journal, other));
    backend.restart().await;
    let journal = backend.storage.journal("one").await.unwrap();
    let (offsets, entries): (Vec<_>, Vec<_>) = read_to_end(&*journal, 0).await.into_iter().unzip();
    assert!(entries == sent);
    assert_eq!(offsets.last(), Some(&last));
    assert_eq!(read_to_end(&*journal, last).await, [(last, "z".into())]);
}

async fn a_reader_waits_for_what_another_handle_appends(backend: &mut Backend) {
    let reader = backend.storage.journal("journal").await.unwrap();
    let writer = backend.storage.journal("journal").await.unwrap();
    let mut offset = 0;
    for entry in ["first", "second"] {
        assert_waits(reader.read_from(offset)).await;
        let reading = soon(reader.read_from(offset));
        let (read, appended) = tokio::join!(reading, writer.append(vec![entry.into()]));
        let appended = appended.unwrap();
        assert_eq!(read.unwrap(), [(appended, entry.into())]);
        offset = appended + 1;
    }
}

async fn truncation_keeps_what_follows(backend: &mut Backend) {
    let journal = backend.storage.journal("journal").await.unwrap();
    let mut offsets = Vec::new();
    for size in 100_000..100_010 {
        offsets.push(journal.append(vec![noise(size)]).await.unwrap());
    }
    journal.truncate(offsets[7]).await.unwrap();
    let bounds = journal.bounds().await.unwrap();
    assert!(bounds.start > 0 && bounds.start <= offsets[7], "{bounds:?}");

    let retained = read_to_end(&*journal, 0).await;
    assert_eq!(retained[0].0, bounds.start);
    let kept: Vec<_> = (7..10).map(|index| (offsets[index], noise(100_000 + index))).collect();
    assert!(retained.ends_with(&kept));
    assert!(journal.append(vec!["next".into()]).await.unwrap() >= bounds.end);
}
