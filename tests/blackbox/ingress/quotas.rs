//! Quotas as senders, subscribers and sources meet them.

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{
    Context, Inlet, Message, Reply, Resource, Subscriber, ensure_eq, envelope, eventually, numbered,
};
use switchyard_testkit::process::{Installation, Kcat};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::sized;

scenarios!(embedded: each_quota_refuses_or_slows_its_own_tenant);

/// So low that no run of a test sees the room come back.
const TRICKLE: &str = "0.001";

async fn each_quota_refuses_or_slows_its_own_tenant(site: &Installation) -> Result<()> {
    let flags = ["--namespace-quota", "max-sinks=1,max-sources=1"];
    let (kcat, node) = (Kcat::new(site)?, site.start(&flags).await?);
    let within = |namespace| Context::new(node.target().clone(), namespace);
    let (stored, ..) = tokio::try_join!(
        stored_bytes(within("stored")),
        events_per_second(within("events")),
        bytes_per_second(within("bytes")),
        replies_and_forwarded_events_wait(within("replies")),
        sinks_and_sources(within("topics"), &kcat),
    )?;

    node.terminate().await?;
    let node = site.start(&[]).await?;
    let inlet = Inlet::new(stored.url.replace(&stored.origin(), &node.inlet()?.origin()));
    expect_429(&inlet, Message::event("restarted"), "max-stored-bytes").await.map(drop)
}

async fn limit_namespace(cx: &Context, quota: &str, value: &str) -> Result<()> {
    let namespace = Resource::new("v1", "Namespace", "", &cx.namespace).option(quota, value);
    cx.target.apply(&namespace).await.map(drop)
}

/// Gives the seconds of its `Retry-After`.
async fn expect_429(inlet: &Inlet, message: Message, cause: &str) -> Result<u64> {
    let answer = inlet.post(message).await?;
    let retry_after = answer.header("retry-after").map(str::parse);
    answer.expect_refusal(429, cause)?;
    Ok(retry_after.context("no Retry-After")??)
}

async fn events_per_second(cx: Context) -> Result<()> {
    limit_namespace(&cx, "rate-limit", TRICKLE).await?;
    let (inlet, subscriber) = cx.pipe().await?;
    let sibling = cx.open(&cx.named_broker("sibling").option("rate-limit", "1000")).await?;
    inlet.post(Message::event("invalid").without("type")).await?.expect_status(400)?;
    // Admitted by the quota and then not stored, so it is given back.
    inlet.post(Message::event("spent").with("knativebrokerttl", "1")).await?.expect_status(400)?;
    inlet.post(Message::event("first")).await?.expect_status(202)?;
    let cause = "the namespace is over its quota of 0.001 events per second";
    for inlet in [&inlet, &sibling] {
        let wait = expect_429(inlet, Message::event("refused"), cause).await?;
        ensure!((1..=1000).contains(&wait), "Retry-After: {wait}");
    }
    ensure_eq!(
        cx.counter("switchyard_events_refused_total", &[("outcome", "over_quota")]).await?,
        2
    );

    // The answer does not wait for the body.
    let mut stream = tokio::net::TcpStream::connect(inlet.origin().replace("http://", "")).await?;
    let head = "POST /events/default HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\n";
    stream.write_all(head.as_bytes()).await?;
    let mut status = [0; 12];
    stream.read_exact(&mut status).await?;
    ensure_eq!(&status, b"HTTP/1.1 429");

    limit_namespace(&cx, "rate-limit", "100000").await?;
    eventually("the new quota", async || inlet.send(Message::event("second")).await).await?;
    cx.expect_only(&inlet, &subscriber, &["first", "second"]).await
}

async fn bytes_per_second(cx: Context) -> Result<()> {
    let inlet = cx.open(&cx.broker().option("byte-rate-limit", "10")).await?;
    let sibling = cx.open(&cx.named_broker("sibling")).await?;
    inlet.send(sized("large", 100_000)).await?;
    let cause = "the Broker is over its quota of 10 bytes per second";
    let wait = expect_429(&inlet, Message::event("small"), cause).await?;
    ensure!(wait > 9_000, "Retry-After: {wait}");
    sibling.send(sized("large", 100_000)).await
}

async fn stored_bytes(cx: Context) -> Result<Inlet> {
    limit_namespace(&cx, "max-stored-bytes", "250kB").await?;
    let (inlet, subscriber) = cx.pipe().await?;
    let brief = cx.open(&cx.named_broker("brief").option("retention", "PT1S")).await?;
    for id in ["a", "b"] {
        inlet.send(sized(id, 100_000)).await?;
    }
    // Retention gives room back.
    brief.send(sized("expires", 100_000)).await?;
    eventually("room", async || inlet.send(sized("c", 100_000)).await).await?;
    for inlet in [&inlet, &brief] {
        // A measurement may miss a write that is under way, and lasts a moment.
        let invalid = || Message::event("full").without("type");
        eventually("a refusal", async || expect_429(inlet, invalid(), "250000 stored").await)
            .await?;
    }
    subscriber.expect_exactly(&["a", "b", "c"]).await?;
    Ok(inlet)
}

async fn replies_and_forwarded_events_wait(cx: Context) -> Result<()> {
    let replier = Subscriber::start(|request| {
        Reply::new(200, Message::event(&format!("re-{}", request.id())).with("type", "reply"))
    })?;
    let (replies, forwarded) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let onward = cx.named_broker("onward").option("rate-limit", TRICKLE);
    cx.ready(&onward).await?;
    cx.ready(&cx.trigger("end", &forwarded.url).spec("broker", json!("onward"))).await?;
    let inlet = cx.open(&cx.broker().option("rate-limit", TRICKLE)).await?;
    let once = |name, url, kind| {
        let trigger = cx.trigger(name, url).filter(json!({ "type": kind }));
        trigger.delivery(json!({ "retry": 0 })).option("max-in-flight", "1")
    };
    let asks = once("asks", &replier.url, "ask");
    let forwards =
        once("forwards", "", "ask").spec("subscriber", json!({ "ref": onward.reference() }));
    for trigger in [&asks, &forwards, &once("replies", &replies.url, "reply")] {
        cx.ready(trigger).await?;
    }

    let ask = |id| envelope(id, json!({ "type": "ask" }));
    inlet.send(Message::batch(&["a", "b", "c"].map(ask))).await?;
    for trigger in [&asks, &forwards] {
        eventually("the status to name the quota", async || {
            let status = cx.target.get(trigger).await?["status"].to_string();
            ensure!(status.contains("over its quota"), "{status}");
            Ok(())
        })
        .await?;
    }
    ensure_eq!((replier.count(), forwarded.count() <= 1), (1, true));

    for broker in [cx.broker(), onward] {
        cx.apply(&broker.option("rate-limit", "1000")).await?;
    }
    forwarded.expect_exactly(&["a", "b", "c"]).await?;
    replies.expect_exactly(&["re-a", "re-b", "re-c"]).await?;
    ensure_eq!(replier.count(), 3);
    ensure_eq!(cx.list_dead_letters("default", "").await?, Vec::<Value>::new());
    Ok(())
}

async fn sinks_and_sources(cx: Context, kcat: &Kcat<'_>) -> Result<()> {
    limit_namespace(&cx, "rate-limit", TRICKLE).await?;
    let (topic, (_, subscriber)) = (kcat.create("quota", 1).await?, cx.pipe().await?);
    kcat.produce(&topic, &[], &numbered("line", 5)).await?;
    let servers = json!([kcat.kafka.bootstrap]);
    let sink = |name| {
        let sink = cx.object("eventing.knative.dev/v1alpha1", "KafkaSink", name);
        sink.spec("bootstrapServers", servers.clone()).spec("topic", json!(topic))
    };
    let source = |name| {
        (cx.object("sources.knative.dev/v1", "KafkaSource", name))
            .spec("bootstrapServers", servers.clone())
            .spec("topics", json!([topic]))
            .spec("consumerGroup", json!(kcat.topic(name)))
            .spec("initialOffset", json!("earliest"))
            .spec("sink", json!({ "ref": cx.broker().reference() }))
    };
    let inlet = cx.open(&sink("first")).await?;
    cx.ready(&source("first")).await?;
    for (second, cause) in
        [(sink("second"), "max-sinks is 1"), (source("second"), "max-sources is 1")]
    {
        let status = cx.unready(&second).await?["status"].to_string();
        ensure!(status.contains(cause), "{status}");
    }

    // The source has used up what it shares with the sink.
    subscriber.wait_count(1).await?;
    expect_429(&inlet, Message::event("refused"), "the namespace").await?;
    ensure_eq!(subscriber.count(), 1);
    limit_namespace(&cx, "rate-limit", "1000").await?;
    subscriber
        .expect_exactly(&Vec::from_iter((0..5).map(|n| format!("partition:0/offset:{n}"))))
        .await?;
    eventually("the sink's new quota", async || inlet.send(Message::event("taken")).await).await
}
