//! An event that can never succeed becomes a dead letter.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::process::{Installation, Kcat};
use switchyard_conformance::{
    Context, Message, Reply, Resource, Subscriber, ensure_eq, eventually,
};

use crate::cli::client;
use crate::limits::sized;
use crate::topics::{creating_sink, source};

scenarios!(both: a_letter_over_a_lowered_size_limit_is_stored_whole);
scenarios!(embedded:
    a_guest_is_not_told_the_topic_of_its_hosts_dead_letter_sink,
    a_sources_record_over_the_size_limit_is_kept_whole_for_a_redrive,
);
scenarios!(kafka: a_compacted_topic_refuses_events_with_no_key_for_good);

const ORDER: &str = "kafka.eventing.knative.dev/delivery.order";

fn configured(cx: &Context, settings: Value) -> (Resource, Resource) {
    let config = cx.object("v1", "ConfigMap", "topic").field("data", settings);
    (cx.broker().spec("config", config.reference()), config)
}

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
    let (broker, config) =
        configured(cx, json!({ "default.topic.config.cleanup.policy": "compact" }));
    let subscriber = Subscriber::start(|_| Reply::new(200, Message::event("reply")))?;
    cx.apply(&config).await?;
    let inlet = cx.open(&broker).await?;
    cx.ready(&cx.trigger("main", &subscriber.url)).await?;

    inlet.send(Message::event("keyed").with("partitionkey", "k")).await?;
    let letter = letters_of(cx, "triggers/main", 1).await?.remove(0);
    ensure_eq!((&letter["event"]["id"], &letter["status"]), (&json!("keyed"), &json!(400)));
    ensure!(letter["reason"].to_string().contains("no key"), "{letter}");
    subscriber.expect_exactly(&["keyed"]).await?;

    // Kafka would fail every record of a batch that holds one with no key.
    let post = async |number: usize| {
        let event = Message::event(&format!("e{number}"));
        match number % 2 {
            0 => inlet.post(event).await?.expect_refusal(400, "no key"),
            _ => inlet.send(event.with("partitionkey", "k")).await,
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
