//! Topics that other clients write to, limit or own.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use rdkafka::admin::AdminOptions;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use switchyard_model::LogSpec;
use switchyard_storage::{Storage, StorageError};
use switchyard_storage_kafka::{KafkaConfig, KafkaStorage};

use super::fixture::*;

async fn send_structured(producer: &FutureProducer, topic: &str, id: &str) {
    let body = format!(r#"{{"specversion":"1.0","id":"{id}","source":"/s","type":"t"}}"#);
    let header = Header { key: "content-type", value: Some("application/cloudevents+json") };
    let record = FutureRecord::<(), _>::to(topic).payload(&body);
    producer.send(record.headers(OwnedHeaders::new().insert(header)), PATIENCE).await.unwrap();
}

fn kcat(topic: &str, arguments: &[&[u8]], input: &str) -> String {
    let mut command = Command::new("kcat");
    command.args(["-b", &bootstrap(), "-t", topic]);
    command.args(arguments.iter().map(|argument| OsStr::from_bytes(argument)));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("kcat");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn junk_and_tombstones_are_errors_among_the_events() {
    with_site(async |site| {
        let node = site.node().await;
        let log = site.log(&node, "log", 1).await;
        node.append(&log, vec![record("binary", 2)]).await.unwrap();
        assert_eq!(
            kcat(&log, &[b"-C", b"-c1", b"-f", b"%h %s"], ""),
            "ce_specversion=1.0,ce_id=binary,ce_source=/test,ce_type=test xx"
        );

        let producer: FutureProducer = outsider().create().unwrap();
        producer.send(FutureRecord::<(), _>::to(&log).payload("junk"), PATIENCE).await.unwrap();
        producer.send(FutureRecord::<_, ()>::to(&log).key("gone"), PATIENCE).await.unwrap();
        kcat(&log, &[b"-P", b"-H", b"ce_\xff\xfe=not UTF-8"], "junk\n");
        send_structured(&producer, &log, "structured").await;

        let records = read_all(&node, &log, 0).await;
        let events: Vec<bool> = records.iter().map(|record| record.event.is_ok()).collect();
        assert_eq!(events, [true, false, false, false, true]);
        assert_eq!(records[2].key.as_deref(), Some(&b"gone"[..]));
        assert_eq!(ids(&records[4..]), ["structured"]);
        node.close().await;
    })
    .await;
}

#[tokio::test]
async fn readers_pass_transaction_markers_and_aborted_records() {
    with_site(async |site| {
        let node = site.node().await;
        let log = site.log(&node, "log", 1).await;
        let producer: FutureProducer = outsider().set("transactional.id", &log).create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        send_structured(&producer, &log, "committed").await;
        producer.commit_transaction(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        send_structured(&producer, &log, "aborted").await;
        producer.abort_transaction(PATIENCE).unwrap();
        until(async || node.bounds(&log).await.unwrap()[0].end == 4).await;

        assert_eq!(ids(&read_all(&node, &log, 0).await), ["committed"]);
        let rest = node.read(&log, 0, 1, 1024).await.unwrap();
        assert_eq!((rest.start, rest.next, rest.records.len()), (1, 4, 0));
        let mut member = member(&node, &[(&log, 1)]).await;
        let rest = soon(soon(member.next_grant()).await.head.read_from(1)).await.unwrap();
        assert_eq!((rest.start, rest.next, rest.records.len()), (1, 4, 0));
        node.close().await;
    })
    .await;
}

#[tokio::test]
async fn removed_records_show_as_a_later_start() {
    with_site(async |site| {
        let node = site.node().await;
        let log = site.log(&node, "log", 1).await;
        node.append(&log, ["a", "b", "c"].map(|id| record(id, 1)).to_vec()).await.unwrap();
        let mut member = member(&node, &[(&log, 1)]).await;
        let mut grant = soon(member.next_grant()).await;
        for (start, left) in [(2, vec!["c"]), (3, vec![])] {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(&log, 0, Offset::Offset(start)).unwrap();
            site.admin.delete_records(&list, &AdminOptions::new()).await.unwrap();
            let asked = start as u64 - 2;
            for batch in [node.read(&log, 0, asked, 1024).await, grant.head.read_from(asked).await]
            {
                let batch = batch.unwrap();
                assert_eq!((batch.start, batch.next), (start as u64, 3));
                assert_eq!(ids(&batch.records), left);
            }
        }
        node.close().await;
    })
    .await;
}

#[tokio::test]
async fn a_topic_limit_below_ours_refuses_only_what_exceeds_it() {
    with_site(async |site| {
        let node = site.node().await;
        let mut spec = site.spec("log", 1);
        spec.topic_config.insert("max.message.bytes".into(), "5000".into());
        node.ensure_log(&spec).await.unwrap();
        let log = &spec.name;

        let refused = node.append(log, vec![record("small", 1), record("large", 6000)]).await;
        assert!(matches!(refused, Err(StorageError::TooLarge(why)) if why.contains("5000")));
        assert_eq!(node.bounds(log).await.unwrap()[0], 0..0);

        // Sizes on both sides of the limit, sent together.
        let sizes = (4700..5000).step_by(5).chain([10; 100]);
        let appends = sizes.clone().map(|size| node.append(log, vec![record("x", size)]));
        let mut accepted = 0;
        for (size, outcome) in sizes.zip(join_all(appends).await) {
            match outcome {
                Ok(_) => accepted += 1,
                Err(error) => assert!(size > 4800 && matches!(error, StorageError::TooLarge(_))),
            }
        }
        assert_eq!(read_all(&node, log, 0).await.len(), accepted);
        node.close().await;
    })
    .await;
}

#[tokio::test]
async fn a_limit_lowered_behind_our_back_spares_the_neighbours() {
    with_site(async |site| {
        let node = site.node().await;
        let log = site.log(&node, "log", 1).await;
        site.set_by_hand(&log, "max.message.bytes", "5000").await;
        let append = |id, size| node.append(&log, vec![record(id, size)]);
        let outcomes = join_all([append("a", 10), append("large", 9000), append("b", 10)]).await;
        assert!(matches!(outcomes[..], [Ok(_), Err(StorageError::TooLarge(_)), Ok(_)]));
        let records = read_all(&node, &log, 0).await;
        let mut stored = ids(&records);
        stored.sort_unstable();
        assert_eq!(stored, ["a", "b"]);
        node.close().await;
    })
    .await;
}

#[tokio::test]
async fn an_external_topic_must_exist_and_is_left_as_it_is() {
    with_site(async |site| {
        let node = site.node().await;
        let spec = LogSpec { external: true, ..site.spec("theirs", 9) };
        let log = &spec.name;
        assert_eq!(node.ensure_log(&spec).await, Err(StorageError::NoSuchLog(log.clone())));

        site.create_by_hand(log, 2).await;
        let info = node.ensure_log(&spec).await.unwrap();
        assert_eq!(info.partitions, 2);
        assert!(info.warnings[0].contains("replication factor 1"));
        node.append(log, vec![record("x", 1)]).await.unwrap();
        node.forget_log(log).await.unwrap();
        assert_eq!(site.setting(log, "retention.ms").await.unwrap(), "7200000");
        assert_eq!(node.bounds(log).await.unwrap().iter().map(|range| range.end).sum::<u64>(), 1);
        node.close().await;
    })
    .await;
}

#[tokio::test]
async fn settings_made_by_hand_survive_and_bad_ones_are_named() {
    with_site(async |site| {
        let node = site.node().await;
        let log = site.log(&node, "log", 1).await;
        site.set_by_hand(&log, "segment.ms", "1234567").await;
        let mut spec = LogSpec { retention: Some(Duration::from_secs(90)), ..site.spec("log", 1) };
        node.ensure_log(&spec).await.unwrap();
        assert_eq!(site.setting(&log, "retention.ms").await.unwrap(), "90000");
        assert_eq!(site.setting(&log, "segment.ms").await.unwrap(), "1234567");

        spec.topic_config.insert("no.such.key".into(), "1".into());
        for name in [log, site.name("new")] {
            let refused = node.ensure_log(&LogSpec { name, ..spec.clone() }).await;
            assert!(
                matches!(&refused, Err(StorageError::Invalid(why)) if why.contains("no.such.key")),
                "{refused:?}"
            );
        }
        node.close().await;
    })
    .await;
}

#[tokio::test]
async fn a_log_that_another_process_deletes_and_makes_again_is_noticed() {
    with_site(async |site| {
        let (control, node) = (site.node().await, site.node().await);
        let spec = site.spec("log", 1);
        let log = &spec.name;
        let before = control.ensure_log(&spec).await.unwrap();
        node.append(log, vec![record("old", 1)]).await.unwrap();
        assert_eq!(ids(&read_all(&node, log, 0).await), ["old"]);

        control.delete_log(log).await.unwrap();
        let missing = StorageError::NoSuchLog(log.clone());
        assert_eq!(node.append(log, vec![record("lost", 1)]).await, Err(missing.clone()));
        assert_eq!(node.read(log, 0, 0, 1).await, Err(missing));

        for id in ["second", "third"] {
            assert_ne!(control.ensure_log(&spec).await.unwrap().incarnation, before.incarnation);
            node.append(log, vec![record(id, 1)]).await.unwrap();
            assert_eq!(ids(&read_all(&node, log, 0).await), [id]);
            control.delete_log(log).await.unwrap();
        }
        tokio::join!(control.close(), node.close());
    })
    .await;
}

#[tokio::test]
async fn bad_options_and_a_silent_cluster_are_named() {
    with_site(async |site| {
        for (key, value) in [("no.such.option", "secret"), ("linger.ms", "soon"), ("acks", "0")] {
            let config = KafkaConfig { options: vec![(key.into(), value.into())], ..site.config() };
            let error = KafkaStorage::connect(config).await.err().unwrap().to_string();
            assert!(error.contains(key) && !error.contains("secret"), "{error}");
        }
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let bootstrap = silent.local_addr().unwrap().to_string();
        let config = KafkaConfig { bootstrap: bootstrap.clone(), ..site.config() };
        let error = KafkaStorage::connect(config).await.err().unwrap().to_string();
        assert!(error.contains(&format!("cannot reach Kafka at {bootstrap}")), "{error}");
    })
    .await;
}
