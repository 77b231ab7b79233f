//! `switchyard pause` and `switchyard resume`: setting and removing the annotation that holds a
//! Trigger's delivery.

use anyhow::Context;
use futures_util::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use switchyard_resources::{GROUP, PAUSED};

use super::moves::Triggers;
use crate::client::kinds::ApiResource;
use crate::client::output::text;
use crate::client::target::{Report, Target};
use crate::client::{CONCURRENT_REQUESTS, Client, ClientArgs};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    triggers: Triggers,
    #[command(flatten)]
    client: ClientArgs,
}

pub(crate) async fn run(args: Args, pause: bool) -> anyhow::Result<()> {
    let (namespace, name) = args.triggers.qualify(&args.client)?;
    let client = args.client.client();
    let targets = match args.triggers.broker {
        Some(_) => triggers_of(&client, &namespace, &name).await?,
        None => vec![Target { kind: kind("Trigger"), namespace, name }],
    };
    let paused = pause.then_some("true");
    let patch = json!({"metadata": {"annotations": {PAUSED: paused}}});
    let change = async |target: Target| {
        let changed = client.request(Method::PATCH, &target.path(), Some(&patch)).await;
        changed.with_context(|| format!("cannot change {target}")).map(|_| target)
    };
    let mut changes = stream::iter(targets).map(change).buffered(CONCURRENT_REQUESTS);
    let mut report = Report::new(args.client.output);
    while let Some(changed) = changes.next().await {
        report.add(&changed?, if pause { "paused" } else { "resumed" })?;
    }
    report.finish()
}

async fn triggers_of(client: &Client, namespace: &str, name: &str) -> anyhow::Result<Vec<Target>> {
    let broker = Target { kind: kind("Broker"), namespace: namespace.into(), name: name.into() };
    client.get(&broker.path()).await?;
    let is_its = |trigger: &&Value| match text(trigger, "/spec/brokerRef/name") {
        "" => text(trigger, "/spec/broker") == name,
        named => {
            named == name && ["", namespace].contains(&text(trigger, "/spec/brokerRef/namespace"))
        }
    };
    let triggers = client.list(&kind("Trigger").path(Some(namespace))).await?;
    let target = |trigger| Target { kind: kind("Trigger"), ..Target::of(trigger) };
    Ok(triggers.iter().filter(is_its).map(target).collect())
}

fn kind(name: &str) -> ApiResource {
    ApiResource::new(&format!("{GROUP}/v1"), name)
}
