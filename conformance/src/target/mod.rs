//! The installation under test, seen through its resource API.

mod cluster;
mod needs;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use self::cluster::Cluster;
pub use self::cluster::TEST_KINDS;
pub use self::needs::{Need, NotApplicable};
use self::transport::Transport;
use crate::{Client, Message, Metrics, Resource, Response, condition, eventually};

const CLASS: &str = "eventing.knative.dev/broker.class";
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
/// An API server and its controllers would otherwise spend their time on being asked.
const CLUSTER_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Target {
    pub url: String,
    transport: Transport,
    cluster: Option<Arc<Cluster>>,
    class: Option<String>,
    broker_config: Option<Value>,
    admin_url: Option<String>,
    admin_token: Option<String>,
    admission: bool,
}

impl Target {
    /// A standalone installation, by its admin address.
    pub fn server(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            transport: Transport::Plain(Box::new(Client::http1())),
            cluster: None,
            class: None,
            broker_config: None,
            admin_url: None,
            admin_token: None,
            admission: true,
        }
    }

    /// A standalone installation that may want TLS or a token.
    pub fn configured(config: kube::Config) -> Result<Self> {
        let target = Self::server(config.cluster_url.to_string().trim_end_matches('/'));
        Ok(Self { transport: Transport::Configured(config.try_into()?), ..target })
    }

    /// Gives this class to each Broker that is created without one.
    pub fn with_class(self, class: impl Into<String>) -> Self {
        Self { class: Some(class.into()), ..self }
    }

    /// Gives this `spec.config` to each Broker that is created without one.
    pub fn with_broker_config(self, reference: Value) -> Self {
        Self { broker_config: Some(reference), ..self }
    }

    /// Where Switchyard's metrics and dead letters are, if not beside the resources.
    pub fn with_admin(self, url: impl Into<String>, token: Option<String>) -> Self {
        Self { admin_url: Some(url.into()), admin_token: token, ..self }
    }

    /// For Knative's CRDs without its webhook, where nothing can refuse a write.
    pub fn without_admission(self) -> Self {
        Self { admission: false, ..self }
    }

    pub fn class(&self) -> Option<&str> {
        self.class.as_deref()
    }

    pub fn is_kubernetes(&self) -> bool {
        self.cluster.is_some()
    }

    /// Gets a path of the resource API.
    pub async fn fetch(&self, path: &str) -> Result<Response> {
        self.transport.request(Method::GET, &self.url, path, Message::default()).await
    }

    /// Gets a path of Switchyard's admin port.
    pub async fn fetch_admin(&self, path: &str) -> Result<Response> {
        self.offers(Need::AdminPort)?;
        match &self.admin_url {
            Some(url) => {
                let mut message = Message::default();
                if let Some(token) = &self.admin_token {
                    let bearer = format!("Bearer {}", token.trim());
                    let bearer =
                        bearer.parse().context("the admin token is not fit for a header")?;
                    message.headers.insert(http::header::AUTHORIZATION, bearer);
                }
                Client::http1().request(Method::GET, &format!("{url}{path}"), message).await
            }
            None => self.fetch(path).await,
        }
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics(self.fetch_admin("/metrics").await?.expect_status(200)?.text()))
    }

    pub async fn try_create(&self, resource: &Resource) -> Result<Response> {
        self.try_create_as_given(&self.completed(resource)).await
    }

    /// Adds no class or configuration to a Broker.
    pub async fn try_create_as_given(&self, resource: &Resource) -> Result<Response> {
        self.provide_namespace(resource.namespace()).await?;
        let path = resource.collection_path() + self.strictness();
        self.write(Method::POST, &path, JSON, &resource.0).await
    }

    pub async fn try_replace(&self, resource: &Resource) -> Result<Response> {
        let path = resource.path() + self.strictness();
        self.write(Method::PUT, &path, JSON, &self.completed(resource).0).await
    }

    pub async fn try_patch(&self, resource: &Resource, patch: &Value) -> Result<Response> {
        self.write(Method::PATCH, &(resource.path() + self.strictness()), MERGE_PATCH, patch).await
    }

    /// Creates the resource, or merges it into the one that exists. Returns what was stored.
    pub async fn apply(&self, resource: &Resource) -> Result<Value> {
        let mut response = self.try_create(resource).await?;
        if response.status == 409 {
            response = self.try_patch(resource, &resource.0).await?;
        }
        if self.is_kubernetes() && response.status < 300 && resource.0["status"].is_object() {
            let (path, status) = (resource.path() + "/status", &resource.0["status"]);
            let patch = json!({ "status": status });
            response = self.write(Method::PATCH, &path, MERGE_PATCH, &patch).await?;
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
        self.transport
            .request(Method::DELETE, &self.url, &resource.path(), Message::default())
            .await
    }

    /// Deletes whatever is at a path, without waiting.
    pub(crate) async fn discard(&self, path: &str) -> Result<()> {
        let response =
            self.transport.request(Method::DELETE, &self.url, path, Message::default()).await?;
        if response.status != 404 {
            response.expect_success().with_context(|| format!("deleting {path}"))?;
        }
        Ok(())
    }

    pub async fn wait_gone(&self, resource: &Resource) -> Result<()> {
        let path = resource.path();
        self.poll(&format!("{path} to go"), async || {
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
        self.poll(&format!("{} to be {kind}={status}", resource.path()), async || {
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
        self.poll(&format!("{} to show {wanted}", trigger.path()), async || {
            let object = self.get(trigger).await?;
            let delivery = &object["status"]["delivery"];
            let reached = members.iter().all(|(name, value)| delivery[name] == *value);
            ensure!(reached, "it shows {delivery}");
            Ok(object)
        })
        .await
    }

    async fn poll<T>(&self, what: &str, probe: impl AsyncFn() -> Result<T>) -> Result<T> {
        eventually(what, async || {
            let found = probe().await;
            if found.is_err() && self.is_kubernetes() {
                tokio::time::sleep(CLUSTER_PAUSE).await;
            }
            found
        })
        .await
    }

    fn completed(&self, resource: &Resource) -> Resource {
        let mut resource = resource.clone();
        if resource.kind() != "Broker" {
            return resource;
        }
        if let Some(class) = &self.class
            && resource.0["metadata"]["annotations"].get(CLASS).is_none()
        {
            resource = resource.annotate(CLASS, class);
        }
        match &self.broker_config {
            Some(config) if resource.0["spec"].get("config").is_none() => {
                resource.spec("config", config.clone())
            }
            _ => resource,
        }
    }

    /// Has Kubernetes refuse the fields that it would otherwise drop, as kubectl does.
    fn strictness(&self) -> &'static str {
        if self.is_kubernetes() { "?fieldValidation=Strict" } else { "" }
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Response> {
        let message = Message::default().with_body(content_type, body.to_string());
        self.transport.request(method, &self.url, path, message).await
    }
}
