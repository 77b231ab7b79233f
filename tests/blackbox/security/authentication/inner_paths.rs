//! Triggers and KafkaSources as senders.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{
    Context, Message, Reply, Resource, Subscriber, ensure_eq, envelope, eventually,
};
use switchyard_resources::Kind;
use switchyard_testkit::process::Kcat;

use super::{EVENTING_ALPHA, from, only_type, policy, send_once_allowed};

/// Waits until every policy that was applied to a Broker or a sink is in force.
async fn wait_policies(cx: &Context, resource: &Resource, count: usize) -> Result<()> {
    eventually("the policies to be in force", async || {
        let status = cx.ready(resource).await?["status"].take();
        ensure!(status["policies"].as_array().map_or(0, Vec::len) == count, "{status}");
        Ok(())
    })
    .await
}

fn typed(id: &str, kind: &str) -> Message {
    Message::event(id).with("type", kind)
}

fn to(resource: &Resource) -> Value {
    json!({ "ref": resource.reference() })
}

async fn expect_forbidden(cx: &Context, trigger: &str) -> Result<()> {
    ensure_eq!(cx.dead_letters(trigger, 1).await?[0]["status"], 403);
    Ok(())
}

pub(super) async fn a_reply_is_its_triggers_event(cx: Context) -> Result<()> {
    let replier = Subscriber::start(|got| match got.id.strip_prefix("ask-") {
        Some(kind) => Reply::new(200, typed(kind, kind).with("sourceid", "forged")),
        None => Reply::accept(),
    })?;
    let (inlet, subject) = (cx.route(&replier).await?, Kind::Trigger.subject("replies", "main"));
    cx.apply(&policy(&cx, "ann", &cx.broker(), "ann", json!([]))).await?;
    cx.apply(&policy(&cx, "main", &cx.broker(), &subject, only_type("answer"))).await?;
    wait_policies(&cx, &cx.broker(), 2).await?;
    for id in ["ask-other", "ask-answer"] {
        send_once_allowed(&inlet, from("ann", Message::event(id))).await?;
    }
    ensure_eq!(replier.wait_for("answer").await?.attribute("sourceid"), Some(subject.as_str()));
    expect_forbidden(&cx, "main").await?;
    replier.expect_exactly(&["ask-other", "ask-answer", "answer"]).await
}

pub(super) async fn a_trigger_reaches_a_broker_as_itself(cx: Context) -> Result<()> {
    let (second, subscriber) = (cx.named_broker("second"), Subscriber::accepting()?);
    let (inlet, subject) = (cx.open(&cx.broker()).await?, Kind::Trigger.subject("onward", "on"));
    cx.apply(&policy(&cx, "ann", &cx.broker(), "ann", json!([]))).await?;
    cx.apply(&policy(&cx, "on", &second, &subject, only_type("good"))).await?;
    wait_policies(&cx, &second, 1).await?;
    cx.ready(&cx.trigger("end", &subscriber.url).spec("broker", json!("second"))).await?;
    cx.ready(&cx.trigger("on", "").spec("subscriber", to(&second))).await?;
    for kind in ["bad", "good"] {
        send_once_allowed(&inlet, from("ann", typed(kind, kind))).await?;
    }
    ensure_eq!(subscriber.wait_for("good").await?.attribute("sourceid"), Some(subject.as_str()));
    expect_forbidden(&cx, "on").await?;
    subscriber.expect_exactly(&["good"]).await
}

pub(super) async fn sinks_and_sources_obey_policies(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    let (input, output) = tokio::try_join!(kcat.create("in", 1), kcat.create("out", 1))?;
    let records = ["refused-by-broker", "refused-by-sink", "good"];
    let records = records.map(|id| envelope(id, json!({ "type": id })).to_string());
    kcat.produce(&input, &["-Hcontent-type=application/cloudevents+json"], &records).await?;
    let servers = json!([kcat.kafka.bootstrap]);
    let sink = cx.object(EVENTING_ALPHA, "KafkaSink", "out");
    let sink = sink.spec("bootstrapServers", servers.clone()).spec("topic", json!(output));
    let source = (cx.object("sources.knative.dev/v1", "KafkaSource", "in"))
        .spec("bootstrapServers", servers)
        .spec("topics", json!([input]))
        .spec("consumerGroup", json!(input))
        .spec("initialOffset", json!("earliest"))
        .spec("sink", to(&cx.broker()));

    let (trigger, not_refused) = (
        Kind::Trigger.subject("topics", "out"),
        json!([{ "not": { "exact": { "type": "refused-by-broker" } } }]),
    );
    let source_subject = Kind::KafkaSource.subject("topics", "in");
    cx.apply(&policy(&cx, "in", &cx.broker(), &source_subject, not_refused)).await?;
    cx.apply(&policy(&cx, "out", &sink, &trigger, only_type("good"))).await?;
    tokio::try_join!(wait_policies(&cx, &sink, 1), async {
        wait_policies(&cx, &cx.broker(), 1).await
    })?;
    cx.ready(&cx.trigger("out", "").spec("subscriber", to(&sink))).await?;
    cx.ready(&source).await?;

    let door = cx.open(&sink).await?;
    door.post(typed("posted", "good")).await?.expect_status(401)?;
    door.post(from("ann", typed("posted", "good"))).await?.expect_status(403)?;
    expect_forbidden(&cx, "out").await?;
    let written = kcat.wait_records(&output, 1).await?;
    ensure_eq!(Vec::from_iter(written.iter().map(|record| record.id())), ["good"]);
    let produced = cx.counter("switchyard_events_produced_total", &[]).await?;
    ensure_eq!(produced, 2);
    Ok(())
}
