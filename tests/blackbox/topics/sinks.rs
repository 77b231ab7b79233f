//! KafkaSinks as a user tries them, with Brokers on the embedded log.

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{
    Context, Message, Subscriber, ensure_eq, envelope, eventually, numbered,
};
use switchyard_testkit::process::{Installation, Kcat, Record};

use super::{all_ready, creating_sink, sink, to, trigger_to};

scenarios!(embedded: sinks_write_events_to_topics);
scenarios!(kafka: no_sink_reaches_a_topic_of_the_installation);

const FALLBACKS: &str = "switchyard_sink_fallbacks_total";

async fn sinks_write_events_to_topics(site: &Installation) -> Result<()> {
    let (kcat, node) = (Kcat::new(site)?, site.start(&[]).await?);
    let within = |namespace| Context::new(node.target().clone(), namespace);
    tokio::try_join!(
        in_either_mode_with_their_key(within("modes"), &kcat),
        by_a_template_or_else_to_the_default(within("template"), &kcat),
        as_dead_letters(within("dead"), &kcat),
        from_their_own_url(within("url"), &kcat),
        once_their_topic_exists(within("late"), &kcat),
    )?;
    node.terminate().await
}

fn sorted_ids(records: &[Record]) -> Vec<&str> {
    let mut ids: Vec<_> = records.iter().map(Record::id).collect();
    ids.sort_unstable();
    ids
}

async fn in_either_mode_with_their_key(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let binary = creating_sink(&cx, kcat, "binary", 5);
    let structured =
        creating_sink(&cx, kcat, "structured", 1).spec("contentMode", json!("structured"));
    let inlet = cx.open(&cx.broker()).await?;
    all_ready(&cx, &[trigger_to(&cx, &binary), trigger_to(&cx, &structured), binary, structured])
        .await?;
    let members = json!({ "subject": "5 €", "partitionkey": "k1", "data": { "n": 1 } });
    inlet.send(Message::structured(&envelope("a", members))).await?;

    let record = &kcat.wait_records(&kcat.topic("binary"), 1).await?[0];
    ensure_eq!((record.key.as_deref(), record.json()), (Some("k1"), json!({ "n": 1 })));
    for (name, value) in [
        ("ce_specversion", "1.0"),
        ("ce_id", "a"),
        ("ce_source", "/conformance"),
        ("ce_subject", "5 €"),
        ("ce_partitionkey", "k1"),
        ("content-type", "application/json"),
    ] {
        ensure_eq!(record.header(name), Some(value), "{name}");
    }
    let is_of_the_binding = |name: &String| name.starts_with("ce_") || name == "content-type";
    ensure!(record.headers.keys().all(is_of_the_binding), "other headers: {record:?}");

    // A Java producer would choose the same partition for the key.
    kcat.produce(&kcat.topic("binary"), &["-K|", "-Xpartitioner=murmur2"], &["k1|x"]).await?;
    let both = kcat.records(&kcat.topic("binary")).await?;
    ensure_eq!(both.iter().map(|it| it.partition).collect::<Vec<_>>(), [record.partition; 2]);

    let record = &kcat.wait_records(&kcat.topic("structured"), 1).await?[0];
    let (event, content_type) = (record.json(), record.header("content-type").unwrap_or_default());
    ensure!(content_type.starts_with("application/cloudevents+json"), "{record:?}");
    ensure_eq!((record.key.as_deref(), record.header("ce_id")), (Some("k1"), None));
    ensure_eq!(
        json!([event["id"], event["subject"], event["data"]]),
        json!(["a", "5 €", { "n": 1 }])
    );
    Ok(())
}

async fn by_a_template_or_else_to_the_default(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let web = kcat.create("pod-web", 1).await?;
    let sink =
        creating_sink(&cx, kcat, "rest", 1).option("topic-template", &kcat.topic("pod-{pod}"));
    let inlet = cx.open(&cx.broker()).await?;
    all_ready(&cx, &[trigger_to(&cx, &sink), sink]).await?;
    let of_pod = |id, pod| Message::event(id).with("pod", pod);
    let too_long = "x".repeat(250);
    let events = [
        of_pod("found", "web"),
        of_pod("absent", "db"),
        of_pod("illegal", "../web"),
        of_pod("long", &too_long),
        Message::event("missing"),
    ];
    inlet.send_all(events).await?;
    ensure_eq!(sorted_ids(&kcat.wait_records(&web, 1).await?), ["found"]);
    let rest = kcat.wait_records(&kcat.topic("rest"), 4).await?;
    ensure_eq!(sorted_ids(&rest), ["absent", "illegal", "long", "missing"]);
    cx.wait_counter(FALLBACKS, &[], 4).await?;
    ensure!(!kcat.kafka.topics()?.contains_key(&kcat.topic("pod-db")), "an event made a topic");

    let db = kcat.create("pod-db", 1).await?;
    eventually("a new topic to be used", async || {
        inlet.send(of_pod("later", "db")).await?;
        kcat.records(&db).await?.pop().context("it is empty")
    })
    .await
    .map(drop)
}

async fn as_dead_letters(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (refusing, sink) = (Subscriber::answering(&[400])?, creating_sink(&cx, kcat, "dead", 1));
    cx.ready(&sink).await?;
    let inlet = cx.route_with(&refusing.url, json!({ "deadLetterSink": to(&sink) })).await?;
    inlet.send(Message::event("refused")).await?;
    let record = &kcat.wait_records(&kcat.topic("dead"), 1).await?[0];
    ensure_eq!((record.id(), record.header("ce_knativeerrorcode")), ("refused", Some("400")));
    ensure_eq!(record.json(), json!({ "id": "refused" }));
    Ok(())
}

async fn from_their_own_url(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (sink, topic) = (creating_sink(&cx, kcat, "direct", 1), kcat.topic("direct"));
    let inlet = cx.open(&sink).await?;
    ensure!(inlet.url.ends_with("/url/kafkasinks/direct"), "the address is {}", inlet.url);
    inlet.send(Message::event("a")).await?;
    inlet.send(Message::batch(&[envelope("b", json!({})), envelope("c", json!({}))])).await?;
    inlet.post(Message::event("d").without("type")).await?.expect_refusal(400, "type")?;
    // What was accepted is already stored.
    let records = kcat.records(&topic).await?;
    ensure_eq!(records.iter().map(Record::id).collect::<Vec<_>>(), ["a", "b", "c"]);

    cx.target.delete(&sink).await?;
    eventually("the address and the topic to go with the sink", async || {
        ensure!(!kcat.kafka.topics()?.contains_key(&topic), "the topic remains");
        inlet.post(Message::event("e")).await?.expect_status(404).map(drop)
    })
    .await
}

async fn once_their_topic_exists(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (sink, ids) = (sink(&cx, kcat, "late"), numbered("e", 20));
    let inlet = cx.open(&cx.broker()).await?;
    cx.unready(&sink).await?;
    cx.apply(&trigger_to(&cx, &sink).option("order", "key").option("start", "earliest")).await?;
    for id in &ids {
        inlet.send(Message::event(id)).await?;
    }
    let records = kcat.wait_records(&kcat.create("late", 1).await?, ids.len()).await?;
    ensure_eq!(records.iter().map(Record::id).collect::<Vec<_>>(), ids);
    Ok(())
}

async fn no_sink_reaches_a_topic_of_the_installation(site: &Installation) -> Result<()> {
    let (kcat, node) = (Kcat::new(site)?, site.start(&[]).await?);
    let cx = &node.context;
    // One log has the installation's prefix, and one a name that a user chose.
    let external = kcat.create("log", 1).await?;
    let guest = cx.named_broker("guest");
    cx.ready(&guest.annotate("kafka.eventing.knative.dev/external.topic", &external)).await?;
    let inlet = cx.open(&cx.broker()).await?;
    let own = crate::support::topic_of(cx, &cx.broker()).await?;

    for (name, topic) in [("own", &own), ("external", &external)] {
        let refused = cx.unready(&sink(cx, &kcat, name).spec("topic", json!(topic))).await?;
        ensure!(refused["status"].to_string().contains(topic), "{}", refused["status"]);
    }
    let (start, _) = site.name.split_at(4);
    let sink =
        creating_sink(cx, &kcat, "rest", 1).option("topic-template", &format!("{start}{{to}}"));
    all_ready(cx, &[trigger_to(cx, &sink), sink.clone()]).await?;
    let direct = cx.open(&sink).await?;
    for (way, inlet) in [("trigger", inlet), ("url", direct)] {
        for (id, topic) in [("own", &own), ("external", &external)] {
            let event = Message::event(&format!("{way}-{id}"));
            inlet.send(event.with("to", &topic[start.len()..])).await?;
        }
    }
    let rest = kcat.wait_records(&kcat.topic("rest"), 4).await?;
    ensure_eq!(sorted_ids(&rest), ["trigger-external", "trigger-own", "url-external", "url-own"]);
    ensure_eq!((kcat.records(&own).await?.len(), kcat.records(&external).await?.len()), (2, 0));
    Ok(())
}
