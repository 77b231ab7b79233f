//! Sending to one Broker.

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{Client, Message, Response, envelope};

const CONCURRENT_SENDS: usize = 16;
const EVENTS_PER_BATCH: usize = 200;

/// A Broker's address, as a sender sees it.
#[derive(Clone)]
pub struct Inlet {
    pub url: String,
    client: Client,
}

impl Inlet {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), client: Client::http1() }
    }

    /// The URL without its path.
    pub fn origin(&self) -> String {
        self.url.split('/').take(3).collect::<Vec<_>>().join("/")
    }

    /// Posts a message and returns the answer, whatever it is.
    pub async fn post(&self, message: Message) -> Result<Response> {
        self.client.post(&self.url, message).await
    }

    /// Posts a message that must be accepted.
    pub async fn send(&self, message: Message) -> Result<()> {
        let id = message.id();
        self.post(message).await?.expect_success().with_context(|| format!("sending {id:?}"))?;
        Ok(())
    }

    /// Sends several at a time, in no particular order.
    pub async fn send_all(&self, messages: impl IntoIterator<Item = Message>) -> Result<()> {
        stream::iter(messages)
            .map(|message| self.send(message))
            .buffer_unordered(CONCURRENT_SENDS)
            .try_collect()
            .await
    }

    /// As [`Self::send_ids`], but in batches, which is far quicker. Each event also gets the
    /// members of `more`.
    pub async fn send_burst(&self, ids: &[String], more: &Value) -> Result<()> {
        let event = |id: &String| {
            let mut event = envelope(id, more.clone());
            event["partitionkey"] = json!(id);
            event
        };
        for ids in ids.chunks(EVENTS_PER_BATCH) {
            self.send(Message::batch(&ids.iter().map(event).collect::<Vec<_>>())).await?;
        }
        Ok(())
    }

    /// Sends one event for each id, spread over the partitions.
    pub async fn send_ids(&self, ids: &[String]) -> Result<()> {
        self.send_all(ids.iter().map(|id| Message::event(id).with("partitionkey", id))).await
    }
}
