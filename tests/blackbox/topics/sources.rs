//! KafkaSources as a user tries them, with Brokers on the embedded log.

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{
    Context, Event, Reply, Subscriber, ensure_eq, envelope, eventually, numbered,
};
use switchyard_testkit::process::{Installation, Kcat};

use super::{all_ready, creating_sink, source, to};

scenarios!(embedded: sources_turn_records_into_events);

async fn sources_turn_records_into_events(site: &Installation) -> Result<()> {
    let (kcat, node) = (Kcat::new(site)?, site.start(&["--max-event-size", "16KiB"]).await?);
    let within = |namespace| Context::new(node.target().clone(), namespace);
    let (.., (topic, resumed)) = tokio::try_join!(
        wrapping_those_that_are_not(within("wrap"), &kcat),
        that_triggers_select_by_source_or_topic(within("select"), &kcat),
        one_for_each_line_and_past_one_too_large(within("lines"), &kcat),
        in_order_through_retries_and_dead_letters(within("order"), &kcat),
        unordered_past_one_that_fails(within("unordered"), &kcat),
        and_end_a_loop_through_a_sink(within("loop"), &kcat),
        from_when_they_are_ready(within("latest"), &kcat),
    )?;

    // The group holds the position.
    node.terminate().await?;
    kcat.produce(&topic, &[], &["while stopped"]).await?;
    let _node = site.start(&[]).await?;
    resumed.expect_exactly(&["partition:0/offset:1", "partition:0/offset:2"]).await
}

/// Writes events in the structured mode, in order.
async fn produce_events(kcat: &Kcat<'_>, topic: &str, ids: &[impl AsRef<str>]) -> Result<()> {
    let event = |id| envelope(id, json!({ "sourceid": "forged", "kafkatopic": "forged" }));
    let events: Vec<_> = ids.iter().map(|id| event(id.as_ref()).to_string()).collect();
    kcat.produce(topic, &["-Hcontent-type=application/cloudevents+json"], &events).await
}

async fn wrapping_those_that_are_not(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (topic, subscriber) = (kcat.create("mixed", 1).await?, Subscriber::accepting()?);
    let headers = ["-K|", "-HTrace-ID=7", "-Hcontent-type=text/plain"];
    kcat.produce(&topic, &headers, &["k1|hello"]).await?;
    let headers = ["-Hce_specversion=1.0", "-Hce_id=binary", "-Hce_source=/shop", "-Hce_type=t"];
    kcat.produce(&topic, &headers, &["data"]).await?;
    produce_events(kcat, &topic, &["structured"]).await?;
    let source = source(&cx, kcat, "mixed", &topic, json!({ "uri": subscriber.url }))
        .spec("ceOverrides", json!({ "extensions": { "team": "red" } }));
    let stored = cx.ready(&source).await?;
    ensure_eq!(stored["status"]["sinkUri"], subscriber.url);

    let ids = ["partition:0/offset:0", "binary", "structured"];
    let requests = subscriber.wait_count(ids.len()).await?;
    ensure_eq!(subscriber.arrivals(), ids);
    let events = requests.iter().map(|it| Event::read(it)).collect::<Result<Vec<_>>>()?;
    for event in &events {
        ensure_eq!(event.attribute("sourceid"), stored["metadata"]["uid"].as_str());
        ensure_eq!(event.attribute("kafkatopic"), Some(topic.as_str()));
        ensure_eq!(event.attribute("team"), Some("red"));
    }
    let uri = format!("/apis/v1/namespaces/wrap/kafkasources/mixed#{topic}");
    for (name, value) in [
        ("type", "dev.knative.kafka.event"),
        ("source", &uri),
        ("subject", "partition:0#0"),
        ("key", "k1"),
        ("partitionkey", "k1"),
        ("kafkaheadertraceid", "7"),
        ("datacontenttype", "text/plain"),
    ] {
        ensure_eq!(events[0].attribute(name), Some(value), "{name}");
    }
    ensure!(events[0].attribute("time").is_some(), "no time: {:?}", events[0]);
    ensure_eq!(events[0].data, "hello");
    ensure_eq!(events[1].attribute("source"), Some("/shop"));
    ensure_eq!(events[1].data, "data");
    Ok(())
}

async fn that_triggers_select_by_source_or_topic(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (a, b, c) =
        tokio::try_join!(kcat.create("a", 1), kcat.create("b", 1), kcat.create("c", 1))?;
    let first = source(&cx, kcat, "first", &a, to(&cx.broker())).spec("topics", json!([a, b]));
    let second = source(&cx, kcat, "second", &c, to(&cx.broker()));
    let subscriber = Subscriber::accepting()?;
    let trigger = |name| cx.trigger(name, &format!("{}{name}", subscriber.url));
    let resources = [
        cx.broker(),
        trigger("first").spec("filter", json!({ "selector": first.reference() })),
        trigger("second").option("selector", &second.reference().to_string()),
        trigger("topic").filter(json!({ "kafkatopic": b })),
        first,
        second,
    ];
    all_ready(&cx, &resources).await?;
    for (topic, id) in [(&a, "a"), (&b, "b"), (&c, "c")] {
        produce_events(kcat, topic, &[id]).await?;
    }
    subscriber
        .expect_routed([("first", "a"), ("first", "b"), ("second", "c"), ("topic", "b")])
        .await
}

async fn one_for_each_line_and_past_one_too_large(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (topic, (_, subscriber)) = tokio::try_join!(kcat.create("lines", 1), cx.pipe())?;
    let source = source(&cx, kcat, "lines", &topic, to(&cx.broker()))
        .option("format", "influx")
        .option("extract", r#"{"type": "data.measurement", "host": "data.tags.host"}"#);
    cx.ready(&source).await?;
    let large = format!("log,host=a text=\"{}\"", "x".repeat(100_000));
    kcat.produce(&topic, &["-D;"], &[format!("{large};cpu,host=a v=1\nmem,host=b v=2")]).await?;

    for (line, kind, host) in [(0, "cpu", "a"), (1, "mem", "b")] {
        let got = subscriber.wait_for(&format!("partition:0/offset:1/line:{line}")).await?;
        ensure_eq!((got.attribute("type"), got.attribute("host")), (Some(kind), Some(host)));
    }
    let path = "/apis/switchyard.dev/v1/namespaces/lines/kafkasources/lines/deadletters";
    eventually("a dead letter", async || {
        let letters = cx.target.fetch_admin(path).await?.expect_status(200)?.text();
        ensure!(letters.contains("partition:0/offset:0"), "the store holds {letters}");
        Ok(())
    })
    .await
}

async fn in_order_through_retries_and_dead_letters(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (topic, ids) = (kcat.create("ordered", 1).await?, numbered("e", 4));
    let subscriber = Subscriber::start(|got| match (got.id.as_str(), got.attempt) {
        ("e-00001", 1 | 2) => Reply::status(503),
        ("e-00002", _) => Reply::status(400),
        _ => Reply::accept(),
    })?;
    let dead = creating_sink(&cx, kcat, "refused", 1);
    let delivery = json!({ "retry": 2, "backoffDelay": "PT0.01S", "deadLetterSink": to(&dead) });
    let source = source(&cx, kcat, "ordered", &topic, json!({ "uri": subscriber.url }));
    all_ready(&cx, &[dead, source.delivery(delivery)]).await?;
    produce_events(kcat, &topic, &ids).await?;
    subscriber.wait_ids(&ids).await?;
    ensure_eq!(subscriber.arrivals(), [0, 1, 1, 1, 2, 3].map(|number| ids[number].clone()));
    let letter = &kcat.wait_records(&kcat.topic("refused"), 1).await?[0];
    ensure_eq!((letter.id(), letter.header("ce_knativeerrorcode")), ("e-00002", Some("400")));
    Ok(())
}

async fn unordered_past_one_that_fails(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (topic, ids) = (kcat.create("unordered", 1).await?, numbered("e", 200));
    let subscriber = Subscriber::start(|got| match got.id.as_str() {
        "e-00000" => Reply::status(503),
        _ => Reply::accept(),
    })?;
    let source = source(&cx, kcat, "unordered", &topic, json!({ "uri": subscriber.url }))
        .spec("ordering", json!("unordered"))
        .delivery(json!({ "retry": 1, "backoffDelay": "PT1H" }));
    cx.ready(&source).await?;
    produce_events(kcat, &topic, &ids).await?;
    subscriber.wait_ids(&ids).await.map(drop)
}

async fn and_end_a_loop_through_a_sink(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (sink, topic) = (creating_sink(&cx, kcat, "loop", 1), kcat.topic("loop"));
    cx.ready(&sink).await?;
    let source = source(&cx, kcat, "loop", &topic, to(&sink));
    cx.ready(&source.spec("delivery", json!({ "deadLetterSink": to(&sink) }))).await?;
    let event = envelope("round", json!({ "knativebrokerttl": "3" })).to_string();
    kcat.produce(&topic, &["-Hcontent-type=application/cloudevents+json"], &[event]).await?;
    let path = "/apis/switchyard.dev/v1/namespaces/loop/kafkasources/loop/deadletters";
    eventually("the loop's end", async || {
        let letters = cx.target.fetch_admin(path).await?.expect_status(200)?.text();
        ensure!(letters.contains("hop limit"), "the store holds {letters}");
        Ok(())
    })
    .await
}

async fn from_when_they_are_ready(cx: Context, kcat: &Kcat<'_>) -> Result<(String, Subscriber)> {
    let (topic, subscriber) = (kcat.create("latest", 1).await?, Subscriber::accepting()?);
    kcat.produce(&topic, &[], &["before"]).await?;
    let source = source(&cx, kcat, "latest", &topic, json!({ "uri": subscriber.url }));
    cx.ready(&source.spec("initialOffset", json!("latest"))).await?;
    kcat.produce(&topic, &[], &["after"]).await?;
    subscriber.expect_exactly(&["partition:0/offset:1"]).await?;
    Ok((topic, subscriber))
}
