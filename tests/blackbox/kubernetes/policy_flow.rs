//! EventPolicies decide on the API server's own tokens, on Switchyard's CRDs and on Knative's.
//! Policies have no class, so the cluster must be the caller's own.

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use switchyard_conformance::{
    Context, Inlet, Message, TEST_KINDS, condition, ensure_eq, eventually,
};
use switchyard_testkit::process::{Installation, Kcat, Kubernetes};

use super::topic_flow::{NAMESPACE, serve, sink};

/// A service account with a token for one Broker or sink.
struct Sender {
    inlet: Inlet,
    authorization: String,
}

impl Sender {
    async fn new(cluster: &Kubernetes, account: &str, recipient: &Value) -> Result<Self> {
        let address = |field| recipient["status"]["address"][field].as_str().context(field);
        let (url, audience) = (address("url")?, address("audience")?);
        let words = ["create", "token", account, "-n", NAMESPACE, "--audience", audience];
        let authorization = format!("Bearer {}", cluster.kubectl(&words).await?.trim());
        Ok(Self { inlet: Inlet::new(url), authorization })
    }

    async fn comes_to_get(&self, status: u16, kind: &str) -> Result<()> {
        eventually(&format!("{status} for an event of type {kind}"), async || {
            let event = Message::event("e").with("type", kind);
            let event = event.with_header("authorization", &self.authorization);
            self.inlet.post(event).await?.expect_status(status).map(drop)
        })
        .await
    }
}

pub(crate) async fn run(site: &Installation, cluster: &Kubernetes, cx: &Context) -> Result<()> {
    cx.target.install_test_kinds().await?;
    for account in ["feed", "other"] {
        cx.apply(&cx.object("v1", "ServiceAccount", account)).await?;
    }
    let node =
        serve(site, cluster, &["--authentication-oidc", "--take-kinds=KafkaSink,EventPolicy"])
            .await?;
    let kcat = Kcat::new(site)?;
    let topic = kcat.create("guarded", 1).await?;
    let sink = sink("guarded", &topic, &kcat.kafka.bootstrap);
    let broker = cx.named_broker("guarded");
    let (ready_sink, ready_broker) = tokio::try_join!(cx.ready(&sink), cx.ready(&broker))?;
    let audience = &ready_sink["status"]["address"]["audience"];
    ensure_eq!(audience, "eventing.knative.dev/kafkasink/flow/guarded");
    let (mut feed, other, to_sink) = tokio::try_join!(
        Sender::new(cluster, "feed", &ready_broker),
        Sender::new(cluster, "other", &ready_broker),
        Sender::new(cluster, "other", &ready_sink),
    )?;
    other.comes_to_get(202, "order").await?;

    // While its sender is missing, the policy shuts out even those whom the default let in.
    let emitter = cx.object(TEST_KINDS, "Emitter", "feed");
    let policy = (cx.object("eventing.knative.dev/v1alpha1", "EventPolicy", "orders"))
        .spec("to", json!([{"ref": broker.reference()}]))
        .spec("from", json!([{"ref": emitter.reference()}]))
        .filters(json!([{"exact": {"type": "order"}}]));
    ensure_eq!(condition(&cx.unready(&policy).await?, "Ready")["reason"], "SubjectsNotResolved");
    other.comes_to_get(403, "order").await?;
    cx.apply(&emitter.field("status", json!({"auth": {"serviceAccountName": "feed"}}))).await?;
    let resolved = cx.target.wait_ready(&policy).await?;
    ensure_eq!(resolved["status"]["from"], json!(["system:serviceaccount:flow:feed"]));
    feed.comes_to_get(202, "order").await?;
    feed.comes_to_get(403, "refund").await?;
    other.comes_to_get(403, "order").await?;

    // No schema refuses the space. The policy then allows nothing, and covers no more than before.
    cx.target.patch(&policy, &json!({"spec": {"from": [{"sub": " *"}]}})).await?;
    let invalid = cx.target.wait_condition(&policy, "Ready", "False").await?;
    ensure_eq!(condition(&invalid, "Ready")["reason"], "InvalidSpec");
    feed.comes_to_get(403, "order").await?;
    to_sink.comes_to_get(202, "order").await?;
    node.terminate().await?;

    // A policy that is left to another controller is still enforced, here on the sink too.
    let everything = json!({"to": null, "from": [{"sub": "system:serviceaccount:flow:f*"}]});
    cx.target.patch(&policy, &json!({ "spec": everything })).await?;
    let flags = ["--authentication-oidc", "--take-kinds=KafkaSink", "--leave-kinds=EventPolicy"];
    let node = serve(site, cluster, &flags).await?;
    eventually("the sink to list the policy", async || {
        ensure_eq!(cx.target.get(&sink).await?["status"]["policies"][0]["name"], "orders");
        Ok(())
    })
    .await?;
    let ingress = format!("{}/{NAMESPACE}", node.inlet()?.origin());
    feed.inlet = Inlet::new(format!("{ingress}/guarded"));
    feed.comes_to_get(202, "order").await?;
    let inlet = Inlet::new(format!("{ingress}/kafkasinks/guarded"));
    Sender { inlet, ..to_sink }.comes_to_get(403, "order").await?;
    ensure_eq!(cx.target.get(&policy).await?["status"], invalid["status"]);
    node.terminate().await
}
