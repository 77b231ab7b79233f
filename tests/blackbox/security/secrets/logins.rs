//! A login or a signing key is used only while its Secret holds it.

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{
    Context, Inlet, Message, Resource, Subscriber, ensure_eq, eventually,
};
use switchyard_testkit::process::{Installation, Kcat};

use super::{
    broker_with_login, login, password, secured_listener, signing_secret, sink_with_login,
};
use crate::topics::source;

scenarios!(embedded: a_sink_stops_with_its_secret, a_source_and_a_signing_trigger_wait_for_theirs);
scenarios!(kafka: a_broker_stops_with_its_secret);

async fn delete_secret(cx: &Context, secret: &Resource, user: &Resource) -> Result<()> {
    cx.target.delete(secret).await?;
    cx.target.wait_condition(user, "Ready", "False").await.map(drop)
}

async fn a_sink_stops_with_its_secret(site: &Installation) -> Result<()> {
    let (node, kcat) = (site.start(&[]).await?, Kcat::new(site)?);
    let cx = &node.context;
    let (secret, sink) = (login(cx, &password()?), sink_with_login(cx, &kcat, "out")?);
    cx.apply(&secret).await?;
    let url = cx.ready(&sink).await?["status"]["address"]["url"].take();
    let direct = Inlet::new(url.as_str().context("the sink has no address")?);
    let trigger = cx.trigger("main", "").spec("subscriber", json!({"ref": sink.reference()}));
    let broker = cx.open_with(&trigger).await?;
    direct.send(Message::event("before")).await?;

    delete_secret(cx, &secret, &sink).await?;
    direct.post(Message::event("refused")).await?.expect_status(503)?;
    broker.send(Message::event("waited")).await?;
    cx.target.wait_delivery(&trigger, json!({"backlog": 1})).await?;
    cx.apply(&secret).await?;
    cx.target.wait_ready(&sink).await?;
    let records = kcat.wait_records(&kcat.topic("out"), 2).await?;
    ensure_eq!(Vec::from_iter(records.iter().map(|it| it.id())), ["before", "waited"]);

    // Removing the password takes it back as well.
    cx.apply(&login(cx, "")).await?;
    cx.target.wait_condition(&sink, "Ready", "False").await?;
    direct.post(Message::event("refused")).await?.expect_status(503)?;
    node.terminate().await
}

async fn a_source_and_a_signing_trigger_wait_for_theirs(site: &Installation) -> Result<()> {
    let (node, kcat) = (site.start(&[]).await?, Kcat::new(site)?);
    let (cx, subscriber) = (&node.context, Subscriber::accepting()?);
    let (secret, signing) = (login(cx, &password()?), signing_secret(cx));
    let entry = |key| json!({"secretKeyRef": {"name": "login", "key": key}});
    let sasl = json!({"enable": true, "user": entry("user"), "password": entry("password")});
    let topic = kcat.create("in", 1).await?;
    let source = source(cx, &kcat, "in", &topic, json!({"uri": subscriber.url}))
        .spec("bootstrapServers", json!([secured_listener()?]))
        .spec("net", json!({ "sasl": sasl }));
    let trigger = cx.trigger("main", &subscriber.url).option("signing-secret", "signing");
    tokio::try_join!(cx.apply(&secret), cx.apply(&signing))?;
    let (inlet, _) = tokio::try_join!(cx.open_with(&trigger), cx.ready(&source))?;

    delete_secret(cx, &secret, &source).await?;
    delete_secret(cx, &signing, &trigger).await?;
    inlet.send(Message::event("signed")).await?;
    cx.target.wait_delivery(&trigger, json!({"backlog": 1})).await?;
    kcat.produce(&topic, &["-H", "content-type=text/plain"], &["record"]).await?;
    ensure_eq!(subscriber.count(), 0);
    tokio::try_join!(cx.apply(&secret), cx.apply(&signing))?;
    subscriber.expect_exactly(&["signed", "partition:0/offset:0"]).await?;
    let request = subscriber.wait_for("signed").await?;
    ensure!(request.header("webhook-signature").is_some(), "it is not signed");
    node.terminate().await
}

async fn a_broker_stops_with_its_secret(site: &Installation) -> Result<()> {
    let (node, subscriber) = (site.start(&[]).await?, Subscriber::accepting()?);
    let cx = &node.context;
    let (secret, broker) = (login(cx, &password()?), broker_with_login(cx).await?);
    cx.apply(&secret).await?;
    let (inlet, trigger) = (cx.open(&broker).await?, cx.trigger("main", &subscriber.url));
    cx.ready(&trigger.clone().option("paused", "true")).await?;
    inlet.send(Message::event("waited")).await?;

    delete_secret(cx, &secret, &broker).await?;
    inlet.post(Message::event("refused")).await?.expect_status(503)?;
    cx.apply(&secret).await?;
    cx.target.wait_ready(&broker).await?;
    cx.ready(&trigger.option("paused", "false")).await?;
    eventually("the Broker to accept", async || inlet.send(Message::event("after")).await).await?;
    subscriber.expect_exactly(&["waited", "after"]).await?;
    node.terminate().await
}
