//! Many Triggers on one Broker, and a record of which got what.

use anyhow::Result;
use serde_json::json;

use crate::{Context, Inlet, Message, Resource, Subscriber};

const SENTINEL: &str = "sentinel";

/// The Broker `default` and one subscriber, where each Trigger delivers to a path of its own name.
pub struct Board<'a> {
    pub inlet: Inlet,
    pub subscriber: Subscriber,
    cx: &'a Context,
}

impl<'a> Board<'a> {
    pub async fn open(cx: &'a Context) -> Result<Self> {
        let subscriber = Subscriber::accepting()?;
        let witness = cx.trigger(SENTINEL, &format!("{}{SENTINEL}", subscriber.url));
        let inlet = cx.open_with(&witness.filter(json!({ "type": SENTINEL }))).await?;
        Ok(Self { inlet, subscriber, cx })
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}{name}", self.subscriber.url)
    }

    pub fn trigger(&self, name: &str) -> Resource {
        self.cx.trigger(name, &self.url(name))
    }

    /// Applies the Triggers, and waits until all are Ready.
    pub async fn add(&self, triggers: &[Resource]) -> Result<()> {
        for trigger in triggers {
            self.cx.apply(trigger).await?;
        }
        for trigger in triggers {
            self.cx.target.wait_ready(trigger).await?;
        }
        Ok(())
    }

    /// Expects that since the start each Trigger got these space-separated ids, once each, and
    /// that no other got any. A sentinel gives a wrong delivery the time to show.
    pub async fn expect(&self, expected: &[(&str, &str)]) -> Result<()> {
        let is_sentinel = |id: &str| id.starts_with(SENTINEL);
        let pairs = || {
            expected
                .iter()
                .flat_map(|(name, ids)| ids.split_whitespace().map(move |id| (*name, id)))
        };
        self.subscriber.expect_routed_but(pairs(), is_sentinel).await?;
        let id = format!("{SENTINEL}-{}", self.subscriber.count());
        self.inlet.send(Message::event(&id).with("type", SENTINEL)).await?;
        self.subscriber.wait_for(&id).await?;
        self.subscriber.expect_routed_but(pairs(), is_sentinel).await
    }
}
