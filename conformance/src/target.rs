//! The installation under test, seen through its resource API.

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::Value;

use crate::{Client, Message, Metrics, Resource, Response, condition, eventually};

#[derive(Clone)]
pub struct Target {
    pub url: String,
    client: Client,
}

impl Target {
    /// A standalone installation, by its admin address.
    pub fn server(url: impl Into<String>) -> Self {
        Self { url: url.into(), client: Client::http1() }
    }

    pub async fn fetch(&self, path: &str) -> Result<Response> {
        self.client.get(&format!("{}{path}", self.url)).await
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics(self.fetch("/metrics").await?.expect_status(200)?.text()))
    }

    pub async fn try_create(&self, resource: &Resource) -> Result<Response> {
        self.write(Method::POST, &resource.collection_path(), "application/json", &resource.0).await
    }

    pub async fn try_replace(&self, resource: &Resource) -> Result<Response> {
        self.write(Method::PUT, &resource.path(), "application/json", &resource.0).await
    }

    pub async fn try_patch(&self, resource: &Resource, patch: &Value) -> Result<Response> {
        self.write(Method::PATCH, &resource.path(), "application/merge-patch+json", patch).await
    }

    /// Creates the resource, or merges it into the one that exists. Returns what was stored.
    pub async fn apply(&self, resource: &Resource) -> Result<Value> {
        let mut response = self.try_create(resource).await?;
        if response.status == 409 {
            response = self.try_patch(resource, &resource.0).await?;
        }
        Ok(response.expect_success().with_context(|| format!("applying {}", resource.0))?.json())
    }

    pub async fn patch(&self, resource: &Resource, patch: &Value) -> Result<Value> {
        let response = self.try_patch(resource, patch).await?;
        Ok(response.expect_status(200).with_context(|| format!("patching with {patch}"))?.json())
    }

    pub async fn get(&self, resource: &Resource) -> Result<Value> {
        let path = resource.path();
        Ok(self.fetch(&path).await?.expect_status(200).context(path)?.json())
    }

    /// Every object of this resource's kind and namespace.
    pub async fn list_like(&self, resource: &Resource) -> Result<Vec<Value>> {
        let list = self.fetch(&resource.collection_path()).await?.expect_status(200)?.json();
        list["items"].as_array().cloned().with_context(|| format!("a list without items: {list}"))
    }

    /// Deletes the resource and waits until it is gone.
    pub async fn delete(&self, resource: &Resource) -> Result<()> {
        self.delete_if_present(resource).await?.expect_success()?;
        self.wait_gone(resource).await
    }

    pub(crate) async fn delete_if_present(&self, resource: &Resource) -> Result<Response> {
        let url = format!("{}{}", self.url, resource.path());
        self.client.request(Method::DELETE, &url, Message::default()).await
    }

    pub async fn wait_gone(&self, resource: &Resource) -> Result<()> {
        let path = resource.path();
        eventually(&format!("{path} to go"), async || {
            self.fetch(&path).await?.expect_status(404).map(drop)
        })
        .await
    }

    pub async fn wait_ready(&self, resource: &Resource) -> Result<Value> {
        self.wait_condition(resource, "Ready", "True").await
    }

    /// Waits until a condition has this status at the object's current generation.
    pub async fn wait_condition(
        &self,
        resource: &Resource,
        kind: &str,
        status: &str,
    ) -> Result<Value> {
        eventually(&format!("{} to be {kind}={status}", resource.path()), async || {
            let object = self.get(resource).await?;
            let generation = &object["metadata"]["generation"];
            let current = &object["status"]["observedGeneration"] == generation;
            let reached = condition(&object, kind)["status"] == status;
            ensure!(current && reached, "generation {generation} has status {}", object["status"]);
            Ok(object)
        })
        .await
    }

    /// Waits until a Trigger's `status.delivery` has all the members of `wanted`.
    pub async fn wait_delivery(&self, trigger: &Resource, wanted: Value) -> Result<Value> {
        let members = wanted.as_object().context("members to wait for")?;
        eventually(&format!("{} to show {wanted}", trigger.path()), async || {
            let object = self.get(trigger).await?;
            let delivery = &object["status"]["delivery"];
            let reached = members.iter().all(|(name, value)| delivery[name] == *value);
            ensure!(reached, "it shows {delivery}");
            Ok(object)
        })
        .await
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Response> {
        let message = Message::default().with_body(content_type, body.to_string());
        self.client.request(method, &format!("{}{path}", self.url), message).await
    }
}
