//! The class `Kafka` delivers what Knative's Kafka broker would. Ours keeps to the specification.

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{Context, Inlet, Message, Reply, Subscriber, ensure_eq, envelope};
use switchyard_testkit::process::Installation;

scenarios!(embedded:
    the_class_kafka_routes_every_reply,
    the_class_kafka_passes_what_knatives_filters_pass,
    the_class_kafka_takes_any_json_as_an_extension,
    an_ignored_reply_is_counted_and_shown,
);

async fn open_as_kafka(cx: &Context) -> Result<Inlet> {
    cx.open(&cx.broker().annotate("eventing.knative.dev/broker.class", "Kafka")).await
}

/// Answers an event whose id is a status with that status, and with the event `re-STATUS`.
fn replier() -> Result<Subscriber> {
    Subscriber::start(|request| {
        let id = format!("re-{}", request.id);
        match request.id.parse() {
            Ok(201) => Reply::new(201, Message::structured(&envelope(&id, json!({"a": [1]})))),
            Ok(status) => Reply::new(status, Message::event(&id)),
            // As a handler does that copies headers into its answer.
            Err(_) if request.id == "echo" => {
                Reply::new(202, Message::default().with("specversion", "1.0"))
            }
            Err(_) => Reply::accept(),
        }
    })
}

async fn the_class_kafka_routes_every_reply(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let (cx, subscriber) = (&node.context, replier()?);
    let sink = Subscriber::start(|_| Reply::new(200, Message::event("from-sink")))?;
    let inlet = open_as_kafka(cx).await?;
    let delivery = json!({"retry": 0, "deadLetterSink": {"uri": sink.url}});
    cx.ready(&cx.trigger("main", &subscriber.url).delivery(delivery)).await?;

    inlet.send_all(["200", "201", "202", "400", "echo"].map(Message::event)).await?;
    let expected = ["200", "201", "202", "400", "echo", "re-200", "re-201", "re-202", "from-sink"];
    cx.expect_only(&inlet, &subscriber, &expected).await?;
    cx.wait_counter("switchyard_deliveries_total", &[("outcome", "delivered")], 9).await?;
    sink.expect_exactly(&["400"]).await
}

async fn an_ignored_reply_is_counted_and_shown(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let (cx, subscriber) = (&node.context, replier()?);
    let inlet = cx.route(&subscriber).await?;
    inlet.send_all(["201", "202", "none"].map(Message::event)).await?;
    cx.wait_counter("switchyard_replies_total", &[("outcome", "ignored")], 2).await?;
    cx.expect_only(&inlet, &subscriber, &["201", "202", "none"]).await?;
    ensure!(site.log_excerpt("a reply was ignored").contains("answer 200"), "no warning");
    Ok(())
}

async fn the_class_kafka_passes_what_knatives_filters_pass(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let cx = &node.context;
    let (knatives, ours) = (open_as_kafka(cx).await?, cx.open(&cx.named_broker("ours")).await?);
    let mut subscribers = Vec::new();
    let filters = [
        ("filter", json!({"attributes": {"region": ""}})),
        ("filter", json!({"attributes": {"time": "2030-01-31T07:00:00Z"}})),
        ("filters", json!([{"cesql": "region = 'eu' OR id = 'knative'"}])),
        ("filters", json!([{"cesql": "region = 'eu' OR INT(level)"}])),
    ];
    for (number, (field, filter)) in filters.into_iter().enumerate() {
        let subscriber = Subscriber::accepting()?;
        for broker in ["default", "ours"] {
            let trigger = cx.trigger(&format!("{broker}-{number}"), &subscriber.url);
            cx.ready(&trigger.spec("broker", json!(broker)).spec(field, filter.clone())).await?;
        }
        subscribers.push(subscriber);
    }
    let event =
        Message::event("knative").with("time", "2030-01-31T08:00:00+01:00").with("level", "2");
    let sentinel =
        Message::event("sentinel").with("time", "2030-01-31T07:00:00Z").with("region", "eu");
    ours.send(event.clone()).await?;
    ours.send(sentinel).await?;
    for subscriber in &subscribers {
        subscriber.expect_exactly(&["sentinel"]).await?;
    }
    knatives.send(event).await?;
    for subscriber in &subscribers {
        subscriber.wait_for("knative").await?;
    }
    Ok(())
}

async fn the_class_kafka_takes_any_json_as_an_extension(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let (cx, subscriber) = (&node.context, Subscriber::accepting()?);
    let inlet = open_as_kafka(cx).await?;
    cx.ready(&cx.trigger("main", &subscriber.url).filter(json!({"unset": "null"}))).await?;
    let event = Message::structured(&envelope("a", json!({"nested": {"a": [1]}, "unset": null})));
    inlet.send(event.clone()).await?;
    ensure_eq!(subscriber.wait_for("a").await?.attribute("nested"), Some(r#"{"a":[1]}"#));
    cx.open(&cx.named_broker("ours")).await?.post(event).await?.expect_refusal(400, "nested")?;
    Ok(())
}
