//! Secrets appear only where their owner put them.

mod logins;
mod names;
mod sealing;
mod urls;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use switchyard_conformance::{Context, Resource};
use switchyard_testkit::process::Kcat;
use switchyard_testkit::services::{password, variable};

use crate::topics::creating_sink;

const SIGNING_KEY: &str = "a signing key of thirty-two bytes";

fn secured_listener() -> Result<String> {
    variable("KAFKA_BOOTSTRAP_SASL")
}

/// The Secret `login`, for [`secured_listener`].
fn login(cx: &Context, password: &str) -> Resource {
    let keys = json!({"protocol": "SASL_PLAINTEXT", "user": "alice", "password": password});
    cx.object("v1", "Secret", "login").field("stringData", keys)
}

/// The Secret `signing`.
fn signing_secret(cx: &Context) -> Resource {
    let key = format!("whsec_{}", BASE64_STANDARD.encode(SIGNING_KEY));
    cx.object("v1", "Secret", "signing").field("stringData", json!({ "key": key }))
}

fn sink_with_login(cx: &Context, kcat: &Kcat, name: &str) -> Result<Resource> {
    Ok(creating_sink(cx, kcat, name, 1)
        .spec("bootstrapServers", json!([secured_listener()?]))
        .spec("auth", json!({"secret": {"ref": {"name": "login"}}})))
}

/// The Broker `default`, with its ConfigMap applied.
async fn broker_with_login(cx: &Context) -> Result<Resource> {
    let data = json!({"bootstrap.servers": secured_listener()?, "auth.secret.ref.name": "login"});
    let config = cx.object("v1", "ConfigMap", "kafka").field("data", data);
    cx.apply(&config).await?;
    Ok(cx.broker().spec("config", config.reference()))
}

fn expect_hidden(secrets: &[&str], place: &str, text: &str) -> Result<()> {
    let shown = secrets.iter().position(|secret| text.contains(secret));
    ensure!(shown.is_none(), "{place} shows secret {shown:?} of {}", secrets.len());
    Ok(())
}
