//! Where deliveries may go, and their signatures. Every address here is a listener of the test.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use switchyard_conformance::{
    ClosedPort, Context, Message, Reply, Request, Resource, Subscriber, condition, ensure_eq,
    eventually,
};
use switchyard_testkit::process::{Installation, Kcat};

scenarios!(embedded: tenants_reach_only_what_the_policy_allows, deliveries_are_signed);

const OLD_KEY: &str = "an old key of thirty-two letters";
const NEW_KEY: &str = "the key that takes over from the old one";

async fn expect_unready(cx: &Context, resource: &Resource, cause: &str) -> Result<()> {
    cx.apply(resource).await?;
    eventually(&format!("{} to be held up by {cause:?}", resource.name()), async || {
        let object = cx.target.get(resource).await?;
        let ready = condition(&object, "Ready");
        ensure!(ready["status"] == "False" && ready.to_string().contains(cause), "{ready}");
        Ok(())
    })
    .await
}

fn kafka_sink(cx: &Context, name: &str, servers: &str, topic: &str) -> Resource {
    let spec = json!({
        "bootstrapServers": [servers], "topic": topic, "numPartitions": 1, "replicationFactor": 1,
    });
    cx.object("eventing.knative.dev/v1alpha1", "KafkaSink", name).field("spec", spec)
}

async fn tenants_reach_only_what_the_policy_allows(site: &Installation) -> Result<()> {
    let kcat = Kcat::new(site)?;
    let lists = ["--allow-subscribers", "127.0.0.0/30", "--deny-subscribers", "127.0.0.2"];
    let node = site.start(&lists).await?;
    let cx = &node.context;
    let (inlet, allowed) = cx.pipe().await?;
    let denied = ClosedPort::reserve_on(2)?.open(|_| Reply::accept())?;
    let unlisted = ClosedPort::reserve_on(9)?.open(|_| Reply::accept())?;

    let admin = &node.target().url;
    let held = cx.trigger("held", &denied.url);
    let dead_letters = json!({ "deadLetterSink": { "uri": denied.url } });
    for (trigger, cause) in [
        (held.clone(), "--deny-subscribers"),
        (cx.trigger("unlisted", &unlisted.url), "--allow-subscribers"),
        (cx.trigger("letters", &allowed.url).delivery(dead_letters), "--deny-subscribers"),
        (cx.trigger("admin", admin), "own admin"),
        (cx.trigger("number", &admin.replace("127.0.0.1", "2130706433")), "own admin"),
        (cx.trigger("mapped", &admin.replace("127.0.0.1", "[::ffff:7f00:1]")), "own admin"),
    ] {
        expect_unready(cx, &trigger, cause).await?;
    }

    let location = Message::default().with_header("location", &denied.url);
    let redirecting = Subscriber::start(move |_| Reply::new(307, location.clone()))?;
    cx.ready(&cx.trigger("redirected", &redirecting.url)).await?;
    inlet.send(Message::event("a")).await?;
    cx.dead_letters("redirected", 1).await?;

    let topic = kcat.topic("out");
    let login = json!({
        "protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER",
        "tokenEndpoint": denied.url, "clientId": "a", "clientSecret": "b",
    });
    cx.apply(&cx.object("v1", "Secret", "login").field("stringData", login)).await?;
    let with_tokens = kafka_sink(cx, "tokens", &std::env::var("KAFKA_BOOTSTRAP_SASL")?, &topic)
        .spec("auth", json!({ "secret": { "ref": { "name": "login" } } }));
    let server = denied.url.trim_start_matches("http://").trim_end_matches('/');
    let elsewhere = kafka_sink(cx, "elsewhere", server, &topic);
    tokio::try_join!(
        expect_unready(cx, &with_tokens, "--deny-subscribers"),
        expect_unready(cx, &elsewhere, "--deny-subscribers"),
    )?;
    cx.ready(&kafka_sink(cx, "allowed", &kcat.kafka.bootstrap, &topic)).await?;
    ensure_eq!((denied.connections(), unlisted.connections()), (0, 0));

    // The refused Trigger has kept its backlog.
    let corrected = Subscriber::accepting()?;
    cx.ready(&held.spec("subscriber", json!({ "uri": corrected.url }))).await?;
    corrected.wait_for("a").await?;
    node.kill().await?;

    let node = site.start(&["--allow-loopback-subscribers=false"]).await?;
    let cx = &node.context;
    expect_unready(cx, &cx.trigger("main", &allowed.url), "--allow-loopback-subscribers").await?;
    let next = cx.named_broker("next");
    cx.open(&next).await?;
    cx.ready(&cx.trigger("onward", "").spec("subscriber", json!({ "ref": next.reference() })))
        .await?;
    node.inlet()?.send(Message::event("b")).await?;
    let accepted = [("broker", "next")];
    eventually("the event to reach the next Broker", async || {
        ensure!(cx.counter("switchyard_events_produced_total", &accepted).await? > 0);
        Ok(())
    })
    .await
}

/// OpenSSL does the computing, so that no mistake of ours can be on both sides.
pub(crate) fn signatures_by(
    site: &Installation,
    keys: &[&str],
    request: &Request,
) -> Result<String> {
    let header = |name| request.header(name).with_context(|| format!("no {name}"));
    let (id, timestamp) = (header("webhook-id")?, header("webhook-timestamp")?);
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    ensure!(!id.contains('.') && now.abs_diff(timestamp.parse()?) < 3600, "{id} at {timestamp}");
    let signed = site.folder().join("signed");
    std::fs::write(&signed, [format!("{id}.{timestamp}.").as_bytes(), &request.body].concat())?;
    let mut signatures = Vec::new();
    for key in keys {
        let mut openssl = Command::new("openssl");
        let output =
            openssl.args(["dgst", "-sha256", "-binary", "-hmac", key]).arg(&signed).output()?;
        signatures.push(format!("v1,{}", BASE64_STANDARD.encode(output.stdout)));
    }
    Ok(signatures.join(" "))
}

async fn deliveries_are_signed(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let cx = &node.context;
    let (inlet, unsigned) = cx.pipe().await?;
    let secret = |entries: Value| cx.object("v1", "Secret", "keys").field("stringData", entries);
    let [old, new] =
        [OLD_KEY, NEW_KEY].map(|key| format!("whsec_{}\n", BASE64_STANDARD.encode(key)));
    let signing =
        |name, to: &Subscriber| cx.trigger(name, &to.url).option("signing-secret", "keys");
    let flaky = Subscriber::start(|got| Reply::status(if got.attempt == 1 { 503 } else { 202 }))?;
    let [batched, letters] = [Subscriber::accepting()?, Subscriber::accepting()?];
    let refusing = Subscriber::answering(&[400])?;
    let triggers = [
        signing("retried", &flaky).delivery(json!({ "retry": 1, "backoffDelay": "PT0.01S" })),
        signing("batched", &batched).option("batch-size", "2").option("batch-wait", "PT0.01S"),
        signing("refused", &refusing)
            .delivery(json!({ "format": "json", "deadLetterSink": { "uri": letters.url } })),
    ];
    for trigger in &triggers {
        expect_unready(cx, trigger, "SecretNotFound").await?;
    }
    let event = |id| Message::event(id).with_body("text/plain", "5 €");
    inlet.send(event("a.1").with_header("webhook-signature", "v1,forged")).await?;
    ensure_eq!(unsigned.wait_for("a.1").await?.header("webhook-signature"), None);
    cx.apply(&secret(json!({ "1": "hunter2" }))).await?;
    expect_unready(cx, &triggers[0], "whsec_").await?;

    cx.apply(&secret(json!({ "1": old }))).await?;
    let mut requests = flaky.wait_count(2).await?;
    ensure_eq!(requests[0].header("webhook-id"), requests[1].header("webhook-id"));
    for subscriber in [&batched, &refusing, &letters] {
        requests.extend(subscriber.wait_count(1).await?);
    }
    for request in &requests {
        let expected = signatures_by(site, &[OLD_KEY], request)?;
        ensure_eq!(request.header("webhook-signature"), Some(&*expected));
    }
    ensure_eq!(BTreeSet::from_iter(requests.iter().map(|it| it.header("webhook-id"))).len(), 4);

    let mut sent = 0;
    for (entries, keys) in [
        (json!({ "1": old, "2": new }), &[OLD_KEY, NEW_KEY][..]),
        (json!({ "1": null, "2": new }), &[NEW_KEY]),
    ] {
        cx.apply(&secret(entries)).await?;
        eventually("the keys to rotate", async || {
            sent += 1;
            let id = format!("r{sent}");
            inlet.send(Message::event(&id)).await?;
            let request = flaky.wait_for(&id).await?;
            ensure!(request.header("webhook-id") != requests[0].header("webhook-id"));
            let expected = signatures_by(site, keys, &request)?;
            ensure_eq!(request.header("webhook-signature"), Some(&*expected));
            Ok(())
        })
        .await?;
    }
    ensure_eq!(site.log_excerpt("whsec_") + &site.log_excerpt("hunter2"), "");
    Ok(())
}
