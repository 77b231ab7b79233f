//! The writer and the followers together, on the embedded log.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use switchyard_model::{
    Change, Delivery, READER_VERSION, RoutingTable, Token, Tokens, TriggerRoute,
};
use switchyard_storage::Storage;
use switchyard_storage::embedded::EmbeddedStorage;
use switchyard_storage::ledger::{Commit, LedgerReader};
use tempfile::TempDir;

use crate::format::{Decoder, JOURNAL};
use crate::{RevisionWriter, Routes};

const UPGRADED: Change = Change::SetMinimumReader(READER_VERSION);

struct Rig {
    storage: EmbeddedStorage,
    writer: RevisionWriter,
    routes: Routes,
    _folder: TempDir,
}

impl Rig {
    async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let storage = EmbeddedStorage::open(folder.path()).await.unwrap();
        let writer = RevisionWriter::take_over(&storage).await.unwrap();
        Self { routes: Routes::follow(&storage).await.unwrap(), storage, writer, _folder: folder }
    }

    async fn commit(&mut self, changes: impl IntoIterator<Item = Change>) -> Arc<RoutingTable> {
        self.writer.commit(Vec::from_iter(changes)).await.unwrap();
        self.routes.catch_up().await.unwrap();
        self.routes.current()
    }

    /// What a process that starts now has to read.
    async fn commits(&self) -> Vec<Commit> {
        let journal = self.storage.journal(JOURNAL).await.unwrap();
        let end = journal.bounds().await.unwrap().end;
        let (mut reader, mut commits) = (LedgerReader::new(journal), Vec::new());
        while reader.position() < end {
            commits.extend(reader.next().await.unwrap());
        }
        commits
    }

    /// How many of the ledger's entries hold `text`.
    async fn copies(&self, text: &str) -> usize {
        let changes = self.commits().await.into_iter().flat_map(|commit| commit.changes);
        let stored = BTreeMap::from_iter(changes).into_values().flatten();
        stored.filter(|value| String::from_utf8_lossy(value).contains(text)).count()
    }
}

fn trigger(uid: &str, certificate: &str) -> Change {
    let delivery = json!({
        "subscriber": {"url": "https://ann:hush-password@shop.test/in?key=hush-key"},
        "dead_letter_sink": {"url": "https://sink.test", "ca_certs": certificate.repeat(100)},
        "signing_keys": [vec![77; 32]],
    });
    let delivery: Option<Delivery> = serde_json::from_value(delivery).unwrap();
    Change::PutTrigger(TriggerRoute { uid: uid.into(), delivery, ..Default::default() }.into())
}

fn certificates<'a>(table: &'a RoutingTable, uid: &str) -> &'a str {
    let delivery = table.triggers()[uid].delivery.as_ref().unwrap();
    delivery.dead_letter_sink.as_ref().unwrap().ca_certs.as_ref().unwrap()
}

#[tokio::test]
async fn a_value_is_stored_with_its_first_route_and_removed_with_its_last() {
    let mut rig = Rig::new().await;
    rig.commit([UPGRADED, trigger("a", "PASSING"), trigger("a", "FIRST")]).await;
    let table = rig.commit([trigger("b", "FIRST")]).await;
    assert!(std::ptr::eq(certificates(&table, "a"), certificates(&table, "b")));
    assert_eq!((rig.copies("FIRST").await, rig.copies("PASSING").await), (1, 0));
    assert_eq!(rig.copies("hush-password").await, 1);

    // The next leader knows who holds what from the entries alone.
    rig.writer = RevisionWriter::take_over(&rig.storage).await.unwrap();
    rig.commit([trigger("a", "SECOND")]).await;
    let table = rig.commit([Change::DeleteTrigger("b".into()), trigger("c", "FIRST")]).await;
    assert_eq!(Routes::follow(&rig.storage).await.unwrap().current().triggers(), table.triggers());
    assert_eq!((rig.copies("FIRST").await, rig.copies("SECOND").await), (1, 1));
    rig.commit(["a", "c"].map(|uid| Change::DeleteTrigger(uid.into()))).await;
    for gone in ["FIRST", "SECOND", "hush-password"] {
        assert_eq!(rig.copies(gone).await, 0, "{gone}");
    }
}

#[tokio::test]
async fn values_stay_inline_until_the_upgrade_and_are_then_stored_once() {
    let mut rig = Rig::new().await;
    let before = rig.commit([trigger("a", "INLINE"), trigger("b", "INLINE")]).await;
    assert!(std::ptr::eq(certificates(&before, "a"), certificates(&before, "b")));
    for (key, stored) in rig.commits().await.into_iter().flat_map(|commit| commit.changes) {
        assert!(key.starts_with("trigger/") && stored.unwrap().starts_with(b"\x01{"), "{key}");
    }
    assert_eq!(rig.copies("INLINE").await, 2);

    assert_eq!(rig.commit([UPGRADED]).await.triggers(), before.triggers());
    assert_eq!(rig.copies("INLINE").await, 1);
}

#[tokio::test]
async fn a_restored_table_shares_its_values() {
    let mut rig = Rig::new().await;
    let table = rig.commit([UPGRADED, trigger("a", "KEPT"), trigger("b", "KEPT")]).await;
    rig.writer.begin_restore(table.revision);
    rig.writer.restore(&table).await.unwrap();
    let after = rig.commit([Change::DeleteTrigger("a".into()), trigger("c", "KEPT")]).await;
    assert_eq!((after.triggers().len(), rig.copies("KEPT").await), (2, 1));
}

#[tokio::test]
async fn an_ingress_keeps_only_the_credentials_that_it_uses() {
    let connector = |uid: &str, password: &str| {
        let login = json!({"password": {"mechanism": "plain", "user": "u", "password": password}});
        let tls = json!({"identity": {"certificate": "c", "key": format!("{password}-key")}});
        json!({
            "uid": uid, "namespace": "", "name": "", "topic": "", "structured": false,
            "access": {"bootstrap": [], "credentials": {"sasl": login, "tls": tls}},
            "owns_topic": false, "topics": [], "group": "", "earliest": false, "consumers": 1,
            "key_type": "string", "overrides": {}, "extract": {}, "influx": false,
            "dead_letters": switchyard_model::LogSpec::default(),
        })
    };
    let source = |uid, it| Change::PutSource(serde_json::from_value(connector(uid, it)).unwrap());
    let sink = Change::PutSink(serde_json::from_value(connector("sink", "used")).unwrap());
    let token = Token { value: "hush-token".into(), issued: 0, expires: 1 };
    let tokens = Tokens { sender: "a".into(), by_audience: [("to".into(), token)].into() };
    let senders = [trigger("a", "PEM"), source("s", "hush-login"), source("t", "used")];

    for first in [Some(UPGRADED), None] {
        let mut rig = Rig::new().await;
        let tokens = Change::PutTokens(tokens.clone().into());
        rig.commit(first.into_iter().chain(senders.clone()).chain([tokens])).await;
        // These two refer to values that the ingress has already seen and trimmed.
        let whole = rig.commit([sink.clone(), trigger("b", "PEM")]).await;

        let table = Routes::follow_for_ingress(&rig.storage).await.unwrap().current();
        assert_eq!(table.sinks(), whole.sinks());
        let subscriber = &table.triggers()["b"].delivery.as_ref().unwrap().subscriber;
        assert_eq!(subscriber.url.expose(), "https://shop.test/in");
        let mut decoder = Decoder::for_ingress();
        for commit in rig.commits().await {
            decoder.changes(&commit).unwrap();
        }
        let held = |table: &RoutingTable| {
            json!([
                Vec::from_iter(table.triggers().values().map(|it| json!(it))),
                Vec::from_iter(table.kafka_sources().values().map(|it| json!(it))),
                Vec::from_iter(table.tokens().values().map(|it| json!(it))),
            ])
        };
        let kept = format!("{}{}", held(&table), decoder.held_json());
        for secret in ["hush-password", "hush-key", "hush-token", "hush-login", "77,77"] {
            assert!(
                held(&whole).to_string().contains(secret) && !kept.contains(secret),
                "{secret}"
            );
        }
    }
}
