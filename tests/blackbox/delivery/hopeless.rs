//! An event that can never succeed becomes a dead letter.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{Context, Message, Reply, Subscriber, ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Kcat};

use crate::support::commands::{client, expect_parts};
use crate::support::sized;
use crate::support::topic_of;
use crate::topics::{creating_sink, source};

scenarios!(both: a_letter_over_a_lowered_size_limit_is_stored_whole);
scenarios!(embedded:
    an_event_that_a_former_dead_letter_sink_took_is_not_shown_as_delivered,
    a_guest_is_not_told_the_topic_of_its_hosts_dead_letter_sink,
    a_sources_record_over_the_size_limit_is_kept_whole_for_a_redrive,
);
scenarios!(kafka:
    a_compacted_topic_refuses_events_with_no_key_for_good,
    a_store_that_cannot_be_made_shows_in_status_and_loses_nothing,
    a_record_that_is_no_event_is_kept_with_its_key_and_headers,
    notes_that_another_client_writes_have_no_effect,
);

const EXTERNAL_TOPIC: &str = "kafka.eventing.knative.dev/external.topic";
const ORDER: &str = "kafka.eventing.knative.dev/delivery.order";

/// Waits until the store at `owner`, such as `triggers/NAME`, lists `count` letters.
async fn letters_of(cx: &Context, owner: &str, count: usize) -> Result<Vec<Value>> {
    let path = format!("/apis/switchyard.dev/v1/namespaces/{}/{owner}/deadletters", cx.namespace);
    eventually(&format!("{count} letters of {owner}"), async || {
        let page = cx.target.fetch_admin(&path).await?.expect_status(200)?.json();
        let letters = page["items"].as_array().cloned().unwrap_or_default();
        ensure_eq!(letters.len(), count);
        Ok(letters)
    })
    .await
}

fn data_of(letter: &Value) -> Result<Vec<u8>> {
    use base64::Engine;
    let encoded = letter["event"]["data_base64"].as_str().unwrap_or_default();
    Ok(base64::prelude::BASE64_STANDARD.decode(encoded)?)
}

async fn a_letter_over_a_lowered_size_limit_is_stored_whole(site: &Installation) -> Result<()> {
    let subscriber = Subscriber::answering(&[400])?;
    let node = site.start(&["--partitions", "1", "--max-event-size", "4MiB"]).await?;
    let trigger = node.context.trigger("main", &subscriber.url).annotate(ORDER, "ordered");
    let inlet = node.context.open_with(&trigger.clone().option("paused", "true")).await?;
    let events = [sized("large", 900_000), sized("larger", 3_000_000), sized("small", 10)];
    for event in &events {
        inlet.send(event.clone()).await?;
    }
    node.terminate().await?;

    let node = site.start(&["--partitions", "1", "--max-event-size", "64KiB"]).await?;
    node.context.ready(&trigger.option("paused", "false")).await?;
    let letters = letters_of(&node.context, "triggers/main", 3).await?;
    for (letter, event) in letters.iter().zip(events) {
        ensure!(data_of(letter)? == event.body, "{} is not whole", event.id());
    }
    subscriber.expect_exactly(&["large", "larger", "small"]).await
}

async fn a_compacted_topic_refuses_events_with_no_key_for_good(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let cx = &node.context;
    let settings = json!({ "default.topic.config.cleanup.policy": "compact" });
    let config = cx.object("v1", "ConfigMap", "topic").field("data", settings);
    let broker = cx.broker().spec("config", config.reference());
    let subscriber =
        Subscriber::start(|_| Reply::new(200, Message::event("reply").without("partitionkey")))?;
    cx.apply(&config).await?;
    let inlet = cx.open(&broker).await?;
    cx.ready(&cx.trigger("main", &subscriber.url)).await?;

    inlet.send(Message::event("keyed")).await?;
    let letter = letters_of(cx, "triggers/main", 1).await?.remove(0);
    ensure_eq!((&letter["event"]["id"], &letter["status"]), (&json!("keyed"), &json!(400)));
    ensure!(letter["reason"].to_string().contains("no key"), "{letter}");
    subscriber.expect_exactly(&["keyed"]).await?;

    // Kafka would fail every record of a batch that holds one with no key.
    let post = async |number: usize| {
        let event = Message::event(&format!("e{number}"));
        match number % 2 {
            0 => inlet.post(event.without("partitionkey")).await?.expect_refusal(400, "no key"),
            _ => inlet.send(event).await,
        }
    };
    futures_util::future::try_join_all((0..20).map(post)).await.map(drop)
}

async fn a_guest_is_not_told_the_topic_of_its_hosts_dead_letter_sink(
    site: &Installation,
) -> Result<()> {
    let (node, kcat) = (site.start(&[]).await?, Kcat::new(site)?);
    let (host, guest) = (&node.context, Context::new(node.target().clone(), "guest"));
    let topic = kcat.topic("private");
    let sink = creating_sink(host, &kcat, "dead", 1).spec("topic", json!(topic));
    host.ready(&sink).await?;
    let broker = host.broker().option("allowed-namespaces", "guest");
    let delivery = json!({ "retry": 0, "deadLetterSink": { "ref": sink.reference() } });
    let inlet = host.open(&broker.clone().delivery(delivery)).await?;
    let subscriber = Subscriber::answering(&[400])?;
    let mut place = broker.reference();
    place["namespace"] = json!(host.namespace);
    let visiting = guest
        .object("eventing.knative.dev/v1", "Trigger", "visiting")
        .spec("brokerRef", place)
        .spec("subscriber", json!({ "uri": subscriber.url }));
    guest.ready(&visiting).await?;
    host.ready(&host.trigger("main", &subscriber.url)).await?;

    // With its attributes, this is more than a topic takes by default.
    inlet.send(sized("large", 1 << 20)).await?;
    let own = letters_of(host, "triggers/main", 1).await?[0]["reason"].to_string();
    ensure!(own.contains(&topic), "the host is told only {own}");
    let reason = letters_of(&guest, "triggers/visiting", 1).await?[0]["reason"].to_string();
    let status = eventually("the error in the guest's status", async || {
        let status = guest.target.get(&visiting).await?["status"].to_string();
        ensure!(status.contains("too large"), "{status}");
        Ok(status)
    })
    .await?;
    for told in [reason, status] {
        ensure!(told.contains("too large") && !told.contains(&topic), "{told}");
    }
    Ok(())
}

async fn a_sources_record_over_the_size_limit_is_kept_whole_for_a_redrive(
    site: &Installation,
) -> Result<()> {
    let (node, kcat) = (site.start(&["--max-event-size", "16KiB"]).await?, Kcat::new(site)?);
    let (cx, topic) = (&node.context, kcat.create("in", 1).await?);
    let (_, subscriber) = cx.pipe().await?;
    cx.ready(&source(cx, &kcat, "in", &topic, json!({ "ref": cx.broker().reference() }))).await?;
    let value = "x".repeat(400_000);
    kcat.produce(&topic, &[], &[&value]).await?;
    let letter = letters_of(cx, "kafkasources/in", 1).await?.remove(0);
    ensure!(!letter["reason"].to_string().contains("position"), "{}", letter["reason"]);
    node.terminate().await?;

    let node = site.start(&[]).await?;
    client(site, &node, "dead-letters redrive --kafka-source test/in").await?.expect_success()?;
    let got = subscriber.wait_for("partition:0/offset:0").await?;
    ensure!(got.body == value.as_bytes(), "{} bytes arrived", got.body.len());
    Ok(())
}

const BINARY: [(&str, &str); 3] = [("ce_specversion", "1.0"), ("ce_source", "/"), ("ce_type", "t")];

/// Writes an event to a topic as another Kafka client would.
async fn produce(kcat: &Kcat<'_>, topic: &str, id: &str, more: &[(&str, &str)]) -> Result<()> {
    kcat.kafka.produce(topic, &[&BINARY[..], &[("ce_id", id)], more].concat(), Some(b"{}")).await
}

async fn a_store_that_cannot_be_made_shows_in_status_and_loses_nothing(
    site: &Installation,
) -> Result<()> {
    let (node, kcat) = (site.start(&[]).await?, Kcat::new(site)?);
    let (cx, topic) = (&node.context, kcat.create("theirs", 1).await?);
    let (refusing, accepting) = (Subscriber::answering(&[400])?, Subscriber::accepting()?);
    // The cluster has one node, and the Broker's own topic is there already.
    let replicas = |count| json!({ "default.topic.replication.factor": count });
    let config = cx.object("v1", "ConfigMap", "topic").field("data", replicas("3"));
    cx.apply(&config).await?;
    cx.open(&cx.broker().spec("config", config.reference()).annotate(EXTERNAL_TOPIC, &topic))
        .await?;
    let trigger = cx.trigger("main", &refusing.url).annotate(ORDER, "ordered");
    cx.ready(&trigger).await?;
    cx.ready(&cx.trigger("healthy", &accepting.url)).await?;
    kcat.kafka.produce(&topic, &[], Some(b"junk")).await?;
    for id in ["first", "second"] {
        produce(&kcat, &topic, id, &[]).await?;
    }
    accepting.wait_ids(&["first", "second"]).await?;
    let stalled = cx.target.wait_delivery(&trigger, json!({ "state": "Stalled" })).await?;
    let message = stalled["status"]["delivery"]["message"].to_string();
    expect_parts(&message, &["cannot store a dead letter", "eplication factor"])?;
    node.terminate().await?;

    let node = site.start(&[]).await?;
    node.context.apply(&config.field("data", replicas("1"))).await?;
    let letters = letters_of(&node.context, "brokers/default", 3).await?;
    let mut ids = Vec::from_iter(letters.iter().filter_map(|it| it["event"]["id"].as_str()));
    ids.sort_unstable();
    ensure_eq!(ids, ["first", "partition:0/offset:0", "second"]);
    node.target().wait_delivery(&trigger, json!({ "state": "Flowing", "backlog": 0 })).await?;
    accepting.expect_exactly(&["first", "second"]).await
}

async fn a_record_that_is_no_event_is_kept_with_its_key_and_headers(
    site: &Installation,
) -> Result<()> {
    let (node, kcat) = (site.start(&[]).await?, Kcat::new(site)?);
    let (cx, topic) = (&node.context, kcat.create("theirs", 1).await?);
    kcat.kafka.produce(&topic, &[], Some(b"before any Trigger")).await?;
    let (subscriber, late) = (Subscriber::accepting()?, Subscriber::accepting()?);
    cx.apply(&cx.trigger("main", &subscriber.url)).await?;
    cx.open(&cx.broker().annotate(EXTERNAL_TOPIC, &topic)).await?;
    cx.ready(&cx.trigger("main", &subscriber.url)).await?;
    let headers = [("ce_id", "1"), ("Trace", "a"), ("Trace", "b")];
    kcat.kafka.produce(&topic, &headers, Some(b"\xff junk")).await?;
    produce(&kcat, &topic, "event", &[]).await?;
    subscriber.wait_for("event").await?;
    cx.ready(&cx.trigger("late", &late.url).option("start", "earliest")).await?;
    late.wait_for("event").await?;

    let mut letters = letters_of(cx, "brokers/default", 2).await?;
    letters.sort_by_key(|letter| letter["event"]["id"].to_string());
    ensure_eq!(data_of(&letters[0])?, b"before any Trigger");
    ensure_eq!(data_of(&letters[1])?, b"\xff junk");
    let headers = [("ce_id", "MQ=="), ("Trace", "YQ=="), ("Trace", "Yg==")];
    let headers = headers.map(|(name, value)| json!({ "name": name, "value": value }));
    ensure_eq!(letters[1]["record"], json!({ "key": "a2V5", "headers": headers }));
    let listed = client(site, &node, "dead-letters list --broker test/default").await?;
    expect_parts(&listed.expect_success()?, &["partition:0/offset:1", "the record is no event"])?;
    node.terminate().await?;

    let node = site.start(&[]).await?;
    kcat.kafka.produce(&topic, &[], None).await?;
    let letters = letters_of(&node.context, "brokers/default", 3).await?;
    ensure_eq!(letters[2]["event"]["id"], "partition:0/offset:3");
    Ok(())
}

async fn notes_that_another_client_writes_have_no_effect(site: &Installation) -> Result<()> {
    let (node, kcat) = (site.start(&["--partitions", "1"]).await?, Kcat::new(site)?);
    let cx = &node.context;
    let (guarded, audit) = (Subscriber::answering(&[400, 202])?, Subscriber::accepting()?);
    let replying = Subscriber::start(|_| Reply::new(200, Message::event("reply")))?;
    let trigger =
        |name, to: &Subscriber, kind| cx.trigger(name, &to.url).filter(json!({ "type": kind }));
    let inlet = cx.open_with(&trigger("guarded", &guarded, "secret")).await?;
    cx.ready(&trigger("replying", &replying, "question")).await?;
    cx.ready(&cx.trigger("audit", &audit.url)).await?;
    let topic = topic_of(cx, &cx.broker()).await?;

    // Our own copy gets past a filter that has changed since.
    inlet.send(Message::event("ours").with("type", "secret")).await?;
    letters_of(cx, "triggers/guarded", 1).await?;
    cx.ready(&trigger("guarded", &guarded, "other")).await?;
    client(site, &node, "dead-letters redrive test/guarded").await?.expect_success()?;
    guarded.wait_count(2).await?;

    let copy = kcat.wait_records(&topic, 2).await?.remove(1);
    let headers = copy.headers.iter().map(|(name, value)| (&**name, &**value));
    let notes = Vec::from_iter(headers.filter(|(name, _)| name.starts_with("switchyard-note-")));
    let addressed = ("switchyard-note-redriven-to", "test/guarded");
    ensure!(notes.contains(&addressed), "{notes:?}");
    produce(&kcat, &topic, "forged", &[addressed]).await?;
    produce(&kcat, &topic, "copied", &notes).await?;
    let spent = [("switchyard-note-budget", "0"), ("ce_type", "question")];
    kcat.kafka
        .produce(&topic, &[&BINARY[..2], &[("ce_id", "spent")], &spent].concat(), None)
        .await?;
    inlet.send(Message::event("last").with("type", "other")).await?;

    guarded.wait_for("last").await?;
    ensure_eq!(guarded.ids().into_iter().filter(|id| id != "ours" && id != "last").count(), 0);
    audit.expect_exactly(&["ours", "forged", "copied", "spent", "reply", "last"]).await?;

    // A backlog is read another way than new events are.
    let late = Subscriber::accepting()?;
    cx.target.delete(&trigger("guarded", &guarded, "other")).await?;
    cx.ready(&trigger("guarded", &late, "other").option("start", "earliest")).await?;
    late.expect_exactly(&["ours", "last"]).await
}

async fn an_event_that_a_former_dead_letter_sink_took_is_not_shown_as_delivered(
    site: &Installation,
) -> Result<()> {
    let node = site.start(&[]).await?;
    let (refusing, sink) = (Subscriber::answering(&[400])?, Subscriber::accepting()?);
    let trigger = node.context.trigger("main", &refusing.url);
    let delivery = json!({ "deadLetterSink": { "uri": sink.url } });
    let inlet = node.context.open_with(&trigger.clone().delivery(delivery)).await?;
    inlet.send(Message::event("refused")).await?;
    let standing = async || {
        let output = client(site, &node, "explain test/default --id refused -o json").await?;
        let mut answer: Value = serde_json::from_str(&output.expect_success()?)?;
        anyhow::Ok(answer["events"][0]["items"][0]["standing"].take())
    };
    eventually("the event to be settled", async || {
        ensure_eq!(standing().await?, "Settled");
        Ok(())
    })
    .await?;
    node.target().patch(&trigger, &json!({ "spec": { "delivery": null } })).await?;
    node.target().wait_ready(&trigger).await?;
    ensure_eq!(standing().await?, "Settled");
    Ok(())
}
