//! An answer that comes as lines of JSON, each with a `kind`.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http_body_util::BodyExt;
use serde::Deserialize;

/// The server says something every few seconds, even when nothing happens.
const SILENCE: Duration = Duration::from_secs(90);
const MAX_LINE_BYTES: usize = 512 << 20;

pub(crate) struct Lines {
    body: kube::client::Body,
    buffer: Vec<u8>,
}

#[derive(Deserialize)]
struct Head {
    kind: String,
    message: Option<String>,
}

impl Lines {
    pub(super) fn new(body: kube::client::Body) -> Self {
        Self { body, buffer: Vec::new() }
    }

    /// The next line's kind, and the line. The caller knows the last, so an end is an error.
    pub(crate) async fn next(&mut self) -> anyhow::Result<(String, Vec<u8>)> {
        let mut searched = 0;
        let end = loop {
            if let Some(at) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                break searched + at;
            }
            searched = self.buffer.len();
            ensure!(searched <= MAX_LINE_BYTES, "the server sent an endless line");
            let frame = tokio::time::timeout(SILENCE, self.body.frame()).await;
            let frame = frame.ok().context("the server has fallen silent")?;
            let frame = frame.and_then(Result::ok).context("the server closed the connection")?;
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        };
        let rest = self.buffer.split_off(end + 1);
        let line = std::mem::replace(&mut self.buffer, rest);
        let Head { kind, message } = serde_json::from_slice(&line)
            .context("the answer is not Switchyard's; --server takes the admin address")?;
        if kind == "end" {
            bail!(message.unwrap_or(kind));
        }
        Ok((kind, line))
    }
}
