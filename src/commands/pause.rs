//! `switchyard pause` and `switchyard resume`: setting and removing the annotation that holds a
//! Trigger's delivery.

use anyhow::Context;
use futures_util::{StreamExt, stream};
use http::Method;
use serde_json::json;
use switchyard_resources::{Kind, PAUSED};

use super::moves::Triggers;
use crate::client::kinds::ApiResource;
use crate::client::output::text;
use crate::client::target::{Report, Target, is_of_broker};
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
        None => vec![Target::new(Kind::Trigger, &namespace, &name)],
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
    client.get(&Target::new(Kind::Broker, namespace, name).path()).await?;
    let triggers = client.list(&ApiResource::of(Kind::Trigger).path(Some(namespace))).await?;
    let own = triggers.iter().filter(|trigger| is_of_broker(trigger, namespace, name));
    Ok(own.map(|it| Target::new(Kind::Trigger, namespace, text(it, "/metadata/name"))).collect())
}
