//! One namespace on a target: what a check works in.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{Inlet, Message, Need, Resource, Subscriber, Target, ensure_eq, eventually};

const BROKER: &str = "default";
const TRIGGER: &str = "main";

pub struct Context {
    pub target: Target,
    pub namespace: String,
    applied: Mutex<Vec<Resource>>,
}

impl Context {
    /// Works in a namespace that nothing else uses.
    pub fn fresh(target: Target) -> Self {
        Self::new(target, &format!("check-{:012x}", fastrand::u64(..1 << 48)))
    }

    pub fn new(target: Target, namespace: &str) -> Self {
        Self { target, namespace: namespace.to_owned(), applied: Mutex::default() }
    }

    /// Ends a check as not applicable unless the target has what it needs.
    pub fn needs(&self, need: Need) -> Result<()> {
        Ok(self.target.offers(need)?)
    }

    /// The manifest of the Broker `default`.
    pub fn broker(&self) -> Resource {
        self.named_broker(BROKER)
    }

    pub fn named_broker(&self, name: &str) -> Resource {
        Resource::broker(&self.namespace, name)
    }

    /// The manifest of a Trigger on the Broker `default`.
    pub fn trigger(&self, name: &str, subscriber_url: &str) -> Resource {
        Resource::trigger(&self.namespace, name, BROKER, subscriber_url)
    }

    pub fn object(&self, api_version: &str, kind: &str, name: &str) -> Resource {
        Resource::new(api_version, kind, &self.namespace, name)
    }

    /// Has [`Self::clean_up`] delete a resource, if it then exists.
    pub fn track(&self, resource: &Resource) {
        let (mut applied, path) = (self.applied.lock(), resource.path());
        let same = |known: &Resource| known.name() == resource.name() && known.path() == path;
        if !applied.iter().any(same) {
            applied.push(resource.clone());
        }
    }

    /// Applies a resource, which [`Self::clean_up`] will delete.
    pub async fn apply(&self, resource: &Resource) -> Result<Value> {
        self.track(resource);
        self.target.apply(resource).await
    }

    /// Applies a resource and waits until it is Ready.
    pub async fn ready(&self, resource: &Resource) -> Result<Value> {
        self.apply(resource).await?;
        self.target.wait_ready(resource).await
    }

    /// Applies a resource and waits until it says that it is not Ready.
    pub async fn unready(&self, resource: &Resource) -> Result<Value> {
        self.apply(resource).await?;
        self.target.wait_condition(resource, "Ready", "False").await
    }

    /// Applies a Broker and returns its address once it is Ready.
    pub async fn open(&self, broker: &Resource) -> Result<Inlet> {
        let object = self.ready(broker).await?;
        let url = object["status"]["address"]["url"].as_str();
        Ok(Inlet::new(url.with_context(|| format!("Ready without an address: {object}"))?))
    }

    /// Makes the Broker `default` and this Trigger Ready.
    pub async fn open_with(&self, trigger: &Resource) -> Result<Inlet> {
        let inlet = self.open(&self.broker()).await?;
        self.ready(trigger).await?;
        Ok(inlet)
    }

    /// Routes everything to a subscriber, by the Trigger `main`.
    pub async fn route(&self, subscriber: &Subscriber) -> Result<Inlet> {
        self.open_with(&self.trigger(TRIGGER, &subscriber.url)).await
    }

    /// As [`Self::route`], with a delivery policy on the Trigger.
    pub async fn route_with(&self, subscriber_url: &str, delivery: Value) -> Result<Inlet> {
        self.open_with(&self.trigger(TRIGGER, subscriber_url).delivery(delivery)).await
    }

    /// Routes everything to a new subscriber that accepts it.
    pub async fn pipe(&self) -> Result<(Inlet, Subscriber)> {
        let subscriber = Subscriber::accepting()?;
        Ok((self.route(&subscriber).await?, subscriber))
    }

    /// Sends a sentinel, then expects that the subscriber got it, these ids, and nothing else.
    pub async fn expect_only(
        &self,
        inlet: &Inlet,
        subscriber: &Subscriber,
        ids: &[&str],
    ) -> Result<()> {
        subscriber.wait_ids(ids).await?;
        inlet.send(Message::event("sentinel")).await?;
        subscriber.expect_exactly(&[ids, &["sentinel"]].concat()).await
    }

    /// The sum of a Switchyard counter over this namespace.
    pub async fn counter(&self, name: &str, labels: &[(&str, &str)]) -> Result<u64> {
        let labels = [labels, &[("namespace", &self.namespace)]].concat();
        Ok(self.target.metrics().await?.sum(name, &labels))
    }

    /// Waits until a counter reaches `count`, and expects it not to be beyond.
    pub async fn wait_counter(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        count: u64,
    ) -> Result<()> {
        self.needs(Need::AdminPort)?;
        let found = eventually(&format!("{name}{labels:?} to reach {count}"), async || {
            let found = self.counter(name, labels).await?;
            ensure!(found >= count, "it is {found}");
            Ok(found)
        })
        .await?;
        ensure_eq!(found, count, "{name}{labels:?}");
        Ok(())
    }

    /// Waits until Switchyard's dead-letter store holds at least `count` events of a Trigger.
    pub async fn dead_letters(&self, trigger: &str, count: usize) -> Result<Vec<Value>> {
        self.needs(Need::AdminPort)?;
        let query = format!("trigger={trigger}&limit={}", count + 1);
        eventually(&format!("{count} dead letters of {trigger}"), async || {
            let items = self.list_dead_letters(BROKER, &query).await?;
            ensure!(items.len() >= count, "the store holds {}", items.len());
            Ok(items)
        })
        .await
    }

    /// What a Broker's dead-letter store holds now.
    pub async fn list_dead_letters(&self, broker: &str, query: &str) -> Result<Vec<Value>> {
        let path = format!(
            "/apis/switchyard.dev/v1/namespaces/{}/brokers/{broker}/deadletters?{query}",
            self.namespace
        );
        let list = self.target.fetch_admin(&path).await?.expect_status(200)?.json();
        Ok(list["items"].as_array().cloned().unwrap_or_default())
    }

    /// Deletes what was applied, newest first, and the namespace if it was made for this.
    pub async fn clean_up(&self) -> Result<()> {
        let applied = std::mem::take(&mut *self.applied.lock());
        let mut result = Ok(());
        for resource in applied.iter().rev() {
            result = result.and(self.target.discard(&resource.path()).await);
        }
        let mut namespaces: BTreeSet<_> = applied.iter().map(Resource::namespace).collect();
        namespaces.insert(&self.namespace);
        for namespace in namespaces {
            result = result.and(self.target.withdraw_namespace(namespace).await);
        }
        result?;
        // A Broker's storage is gone only once its finalizers are.
        for broker in applied.iter().filter(|resource| resource.kind() == "Broker") {
            self.target.wait_gone(broker).await?;
        }
        Ok(())
    }
}
