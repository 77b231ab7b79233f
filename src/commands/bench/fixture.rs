//! The Broker and Triggers that a run makes for itself.

use std::future::ready;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode, Uri};
use serde_json::{Value, json};
use switchyard_bench::{Neighbours, Routing};
use switchyard_resources::text::printable;
use switchyard_resources::{API_VERSION, READY, collection_path};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::client::output::{list, text};
use crate::client::{CONCURRENT_REQUESTS, Client, ClientArgs, ClientError};

/// How long the server may take over one object.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Fixture {
    client: Client,
    brokers: String,
    triggers: String,
    name: String,
    /// What may exist on the server, whether or not its answer came.
    has_broker: bool,
    trigger_count: usize,
}

impl Fixture {
    pub(super) fn new(args: &ClientArgs) -> Self {
        let collection = |plural| collection_path(API_VERSION, plural, Some(args.namespace()));
        Self {
            client: args.client(),
            brokers: collection("brokers"),
            triggers: collection("triggers"),
            name: format!("bench-{:08x}", Uuid::new_v4().as_fields().0),
            has_broker: false,
            trigger_count: 0,
        }
    }

    /// Gives the time at which the first Trigger was applied.
    ///
    /// When interrupted it finishes the requests under way, so that `delete` misses nothing.
    pub(super) async fn create(
        &mut self,
        specs: impl Iterator<Item = Value>,
        interrupted: &CancellationToken,
    ) -> anyhow::Result<Instant> {
        let Self { client, brokers, triggers, name, has_broker, trigger_count } = self;
        let broker =
            json!({"apiVersion": API_VERSION, "kind": "Broker", "metadata": {"name": name}});
        let created = write(client, Method::POST, brokers, Some(&broker)).await;
        *has_broker = matches!(created, Ok(()) | Err(ClientError::Failed { .. }));
        created.context("cannot create the Broker")?;

        let (client, triggers, failed) = (&*client, &*triggers, &interrupted.child_token());
        let objects = specs.take_while(|_| !failed.is_cancelled()).map(|mut spec| {
            *trigger_count += 1;
            spec["broker"] = name.as_str().into();
            json!({
                "apiVersion": API_VERSION,
                "kind": "Trigger",
                "metadata": {"name": format!("{name}-{trigger_count}")},
                "spec": spec,
            })
        });
        let post = |trigger| async move {
            write(client, Method::POST, triggers, Some(&trigger))
                .await
                .inspect_err(|_| failed.cancel())
        };
        let first_applied = Instant::now();
        let results = stream::iter(objects).map(post).buffer_unordered(CONCURRENT_REQUESTS);
        results
            .fold(Ok(()), |all, one| ready(all.and(one)))
            .await
            .context("cannot create a Trigger")?;
        ensure!(!interrupted.is_cancelled(), "interrupted");
        Ok(first_applied)
    }

    /// Waits until everything is Ready, and gives the Broker's URL and `CACerts`.
    pub(super) async fn ready(&self) -> anyhow::Result<(Uri, Option<String>)> {
        let broker = self.await_ready(self.broker_path()).await?;
        let wait = |path| async move { self.await_ready(path).await.map(drop) };
        let triggers = stream::iter(self.trigger_paths()).map(Ok);
        triggers.try_for_each_concurrent(CONCURRENT_REQUESTS, wait).await?;
        let url = text(&broker, "/status/address/url").parse();
        let ca_certs = broker["status"]["address"]["CACerts"].as_str().map(Into::into);
        Ok((url.context("the Broker has no usable address")?, ca_certs))
    }

    pub(super) async fn delete(&self) -> anyhow::Result<()> {
        let delete =
            |path: String| async move { write(&self.client, Method::DELETE, &path, None).await };
        let all = async {
            let triggers = stream::iter(self.trigger_paths()).map(Ok);
            triggers.try_for_each_concurrent(CONCURRENT_REQUESTS, delete).await?;
            if self.has_broker { delete(self.broker_path()).await } else { Ok(()) }
        };
        all.await.with_context(|| format!("the Broker {} and its Triggers may remain", self.name))
    }

    fn broker_path(&self) -> String {
        format!("{}/{}", self.brokers, self.name)
    }

    fn trigger_paths(&self) -> impl Iterator<Item = String> {
        (1..=self.trigger_count).map(|number| format!("{}/{}-{number}", self.triggers, self.name))
    }

    async fn await_ready(&self, path: String) -> anyhow::Result<Value> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let object = self.client.find(&path).await?.unwrap_or_default();
            let conditions = list(&object, "/status/conditions");
            let condition = conditions.iter().find(|condition| condition["type"] == READY);
            if condition.is_some_and(|condition| condition["status"] == "True") {
                return Ok(object);
            }
            if Instant::now() >= deadline {
                let why =
                    condition.map_or("it has no status", |condition| text(condition, "/message"));
                bail!("{path} is not Ready after {PATIENCE:?}: {}", printable(why));
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// Each Trigger's `spec`, less its Broker.
pub(super) fn trigger_specs(
    routing: Routing,
    subscriber: &str,
    neighbours: Option<&Neighbours>,
) -> impl Iterator<Item = Value> {
    let measured = routing.triggers().map(move |(event_type, path)| {
        json!({
            "filter": {"attributes": {"type": event_type}},
            "subscriber": {"uri": format!("{subscriber}{path}")},
        })
    });
    let broken = neighbours.into_iter().flat_map(Neighbours::triggers).map(|(uri, timeout)| {
        let mut spec = json!({"subscriber": {"uri": uri}});
        if let Some(timeout) = timeout {
            spec["delivery"] = json!({"timeout": timeout});
        }
        spec
    });
    measured.chain(broken)
}

/// Creates or deletes an object, waiting out a server that has no leader yet.
async fn write(
    client: &Client,
    method: Method,
    path: &str,
    body: Option<&Value>,
) -> Result<(), ClientError> {
    // The names are this run's own, so either answer means that an earlier try took effect.
    let done = if method == Method::DELETE { StatusCode::NOT_FOUND } else { StatusCode::CONFLICT };
    let deadline = Instant::now() + PATIENCE;
    loop {
        match client.request(method.clone(), path, body).await {
            Err(error) if error.is(done) => return Ok(()),
            Err(error)
                if error.is(StatusCode::SERVICE_UNAVAILABLE) && Instant::now() < deadline =>
            {
                sleep(POLL_INTERVAL).await;
            }
            result => return result.map(drop),
        }
    }
}
