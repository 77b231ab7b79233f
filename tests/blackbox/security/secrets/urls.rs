//! The password and query of a destination's URL.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use switchyard_conformance::{Message, Subscriber, ensure_eq, envelope, eventually};
use switchyard_testkit::process::{Installation, Kcat};

use super::expect_hidden;
use crate::topics::source;

scenarios!(embedded: only_the_spec_shows_a_urls_password_and_query);

const SECRETS: [&str; 2] = ["hush-password", "hush-key"];

fn with_secrets(url: &str) -> String {
    format!("{}hook?key=hush-key", url.replace("://", "://ann:hush-password@"))
}

async fn only_the_spec_shows_a_urls_password_and_query(site: &Installation) -> Result<()> {
    let (node, kcat) = (site.start(&["--log-level=debug"]).await?, Kcat::new(site)?);
    let cx = &node.context;
    let (failing, sink) = (Subscriber::answering(&[500])?, Subscriber::answering(&[400])?);
    let (url, shown) = (with_secrets(&failing.url), format!("{}hook", failing.url));
    let delivery = json!({"retry": 0, "deadLetterSink": {"uri": with_secrets(&sink.url)}});
    let (broker, trigger) = (cx.broker().delivery(delivery), cx.trigger("main", &url));
    let inlet = cx.open(&broker).await?;
    cx.ready(&trigger).await?;
    let source = source(cx, &kcat, "in", &kcat.create("in", 1).await?, json!({ "uri": url }));
    cx.ready(&source).await?;
    let odd = json!({"address": {"url": with_secrets("ftp://files.test/")}});
    let odd = cx.object("example.test/v1", "Receiver", "odd").field("status", odd);
    cx.apply(&odd).await?;
    let unresolved =
        cx.trigger("unresolved", "").spec("subscriber", json!({"ref": odd.reference()}));
    cx.unready(&unresolved).await?;
    inlet.send(Message::event("a")).await?;

    let request = failing.wait_for("a").await?;
    let basic = format!("Basic {}", BASE64_STANDARD.encode("ann:hush-password"));
    ensure_eq!(request.header("authorization"), Some(basic.as_str()));
    ensure_eq!(request.path, "/hook?key=hush-key");
    ensure_eq!(sink.wait_for("a").await?.attribute("knativeerrordest"), Some(shown.as_str()));
    expect_hidden(
        &SECRETS,
        "a dead letter",
        &json!(cx.dead_letters("main", 1).await?).to_string(),
    )?;

    let stored = eventually("the last error", async || {
        let stored = cx.target.get(&trigger).await?;
        ensure!(stored["status"]["delivery"]["lastError"].is_object(), "it has {stored}");
        Ok(stored)
    });
    let stored = stored.await?;
    ensure_eq!(stored["spec"]["subscriber"]["uri"], url);
    ensure_eq!(stored["status"]["subscriberUri"], shown);
    for object in [&broker, &trigger, &unresolved, &source] {
        let status = cx.target.get(object).await?["status"].to_string();
        expect_hidden(&SECRETS, &format!("the status of {}", object.name()), &status)?;
    }
    let invalid = cx.trigger("invalid", &with_secrets("http://shop.test:99999/"));
    let refusal = cx.target.try_create(&invalid).await?.expect_status(422)?;
    expect_hidden(&SECRETS, "a refusal", &refusal.text())?;

    let api = "/apis/switchyard.dev/v1";
    let details = format!("{api}/namespaces/test/triggers/main/details");
    for path in [&format!("{api}/overview"), &details, "/metrics"] {
        expect_hidden(&SECRETS, path, &cx.target.fetch(path).await?.expect_success()?.text())?;
    }
    site.write("event.json", &envelope("b", json!({})).to_string())?;
    let server = ["--server", &node.target().url, "-n", "test"];
    for command in [
        "get triggers",
        "describe triggers",
        "describe brokers",
        "describe kafkasources",
        "explain test/default --event event.json",
        "dead-letters list test/main -o json",
    ] {
        let args = Vec::from_iter(command.split(' ').chain(server));
        expect_hidden(&SECRETS, command, &site.run(&args).await?.expect_success()?)?;
    }
    node.terminate().await?;
    expect_hidden(&SECRETS, "the log", &site.logs().concat())
}
