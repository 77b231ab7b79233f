//! What the tests of several features share.

pub(crate) mod commands;
pub(crate) mod fleet;
pub(crate) mod load;
#[macro_use]
pub(crate) mod scenario;
pub(crate) mod wire;

use anyhow::{Context as _, Result};
use switchyard_conformance::{Context, Message, Resource, noise};

pub(crate) fn sized(id: &str, size: usize) -> Message {
    Message::event(id).with_body("application/octet-stream", noise(size))
}

pub(crate) async fn topic_of(cx: &Context, broker: &Resource) -> Result<String> {
    let status = &cx.target.wait_ready(broker).await?["status"];
    let topic = status["annotations"]["default.topic"].as_str();
    Ok(topic.with_context(|| format!("no topic in {status}"))?.to_owned())
}
