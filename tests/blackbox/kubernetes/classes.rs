//! A class is left out of `--broker-class` for a while.

use anyhow::Result;
use serde_json::{Value, json};
use switchyard_conformance::{Context, Message, Resource, Subscriber, ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Kubernetes};

use super::Tenancy;

scenarios!(kafka: a_broker_that_is_not_served_for_a_while_keeps_its_backlog);

async fn a_broker_that_is_not_served_for_a_while_keeps_its_backlog(
    site: &Installation,
) -> Result<()> {
    let tenancy = Tenancy::new(site, &Kubernetes::shared()?).await?;
    let run = async |cx: &Context| {
        let subscriber = Subscriber::accepting()?;
        let first = tenancy.start(&["--roles", "ingress,controller"]).await?;
        cx.route(&subscriber).await?.send(Message::event("kept")).await?;
        first.terminate().await?;

        let mode = ["--kubernetes", "--kubeconfig", &tenancy.kubeconfig, "--roles", "controller"];
        let misspelt = ["--broker-class", "Misspelt", "--system-namespace", &site.name];
        let second = site.start(&[&mode[..], &misspelt].concat()).await?;
        let expect_finalizers = async |expected: Value| {
            eventually("the finalizers to change", async || {
                ensure_eq!(cx.target.get(&cx.broker()).await?["metadata"]["finalizers"], expected);
                Ok(())
            })
            .await
        };
        expect_finalizers(Value::Null).await?;
        // An orphan's status shows that the reconcilers have been through what came before it.
        let orphan = Resource::trigger(&cx.namespace, "orphan", "missing", &subscriber.url);
        cx.apply(&orphan).await?;
        cx.target.wait_condition(&orphan, "Ready", "False").await?;
        second.terminate().await?;

        let third = tenancy.start(&[]).await?;
        subscriber.wait_for("kept").await?;
        expect_finalizers(json!([format!("switchyard.dev/{}", site.name)])).await?;
        cx.target.delete(&cx.broker()).await?;
        third.terminate().await
    };
    tenancy.part("classes", run).await
}
