//! Quotas in the annotations of a real Namespace.

use anyhow::{Result, ensure};
use switchyard_conformance::{Context, Message, Resource, eventually};

pub(super) async fn a_namespace_sets_quotas(cx: &Context) -> Result<()> {
    let inlet = cx.open(&cx.broker()).await?;
    let namespace = |rate| {
        let namespace = Resource::new("v1", "Namespace", "", &cx.namespace);
        namespace.option("rate-limit", rate).option("max-brokers", "1")
    };
    let set = async |rate| cx.target.patch(&namespace(rate), &namespace(rate).0).await;
    set("0.001").await?;
    let refused = async || inlet.post(Message::event("a")).await?.expect_refusal(429, "rate-limit");
    eventually("the quota to apply", refused).await?;
    let status = cx.unready(&cx.named_broker("second")).await?["status"].to_string();
    ensure!(status.contains("QuotaExceeded"), "{status}");

    // Nothing validates a Namespace on its way in. The last good quota stays.
    set("fast").await?;
    let broker = cx.target.wait_condition(&cx.broker(), "Ready", "False").await?;
    ensure!(broker["status"].to_string().contains("InvalidQuota"), "{broker}");
    refused().await?;
    set("1000").await?;
    eventually("the new quota", async || inlet.send(Message::event("b")).await).await
}
