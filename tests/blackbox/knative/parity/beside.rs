//! On CRDs that are not ours, the settings of Knative's installation hold, and its kinds stay its
//! own. `config-features` has one place, so the cluster must be the caller's own.

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{
    Authority, Context, Inlet, Message, Resource, Subscriber, condition, ensure_eq, eventually,
};
use switchyard_testkit::process::{Installation, Kcat, Kubernetes, Node};

const NAMESPACE: &str = "beside";
const KNATIVE: &str = "knative-eventing";

struct Beside<'a> {
    site: &'a Installation,
    cluster: &'a Kubernetes,
    cx: Context,
}

pub(crate) async fn run(site: &Installation, cluster: &Kubernetes) -> Result<()> {
    for namespace in [NAMESPACE, KNATIVE] {
        cluster.kubectl(&["create", "namespace", namespace]).await?;
    }
    let target = cluster.target().await?.with_class(&site.name);
    let beside = Beside { site, cluster, cx: Context::new(target, NAMESPACE) };
    let results = [
        beside.kinds_with_no_class_are_left_unless_taken().await.context("kinds"),
        beside.knatives_trust_bundles_count().await.context("trust"),
        beside.authentication_is_followed().await.context("authentication"),
        beside.strict_tls_is_followed().await.context("TLS"),
    ];
    let failures =
        Vec::from_iter(results.into_iter().filter_map(|it| Some(format!("{:#}", it.err()?))));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn features(data: Value) -> Resource {
    Resource::new("v1", "ConfigMap", KNATIVE, "config-features").field("data", data)
}

fn inlet(node: &Node) -> Result<Inlet> {
    Ok(Inlet::new(format!("{}/{NAMESPACE}/default", node.inlet()?.origin())))
}

async fn comes_to_get(inlet: &Inlet, event: &Message, status: u16, cause: &str) -> Result<()> {
    eventually(&format!("{status} {cause}"), async || {
        let text = inlet.post(event.clone()).await?.expect_status(status)?.text();
        ensure!(text.contains(cause), "{text}");
        Ok(())
    })
    .await
}

impl Beside<'_> {
    async fn serve(&self, flags: &[&str]) -> Result<Node> {
        let kubeconfig = self.cluster.kubeconfig().to_string_lossy();
        let mode = ["--kubernetes", "--kubeconfig", &kubeconfig, "--broker-class", &self.site.name];
        self.site.start(&[&mode, flags].concat()).await
    }

    async fn kinds_with_no_class_are_left_unless_taken(&self) -> Result<()> {
        let (cx, kcat, subscriber) = (&self.cx, Kcat::new(self.site)?, Subscriber::accepting()?);
        let (topic, servers) = (kcat.create("beside", 1).await?, json!([kcat.kafka.bootstrap]));
        let sink = |name| {
            (cx.object("eventing.knative.dev/v1alpha1", "KafkaSink", name))
                .field("spec", json!({"topic": topic, "bootstrapServers": servers}))
        };
        let destination = json!({"uri": subscriber.url});
        let source = (cx.object("sources.knative.dev/v1beta1", "KafkaSource", "theirs")).field(
            "spec",
            json!({"topics": [topic], "bootstrapServers": servers, "sink": destination}),
        );
        let expect_left = async |objects: &[&Resource], broker| {
            // By the time a Broker that came later is Ready, they have been looked at.
            cx.ready(&cx.named_broker(broker)).await?;
            for object in objects {
                let status = cx.target.get(object).await?["status"].take();
                ensure_eq!(status, Value::Null, "the status of {}", object.kind());
            }
            Ok(())
        };
        cx.apply(&sink("first")).await?;
        cx.apply(&source).await?;
        let node = self.serve(&[]).await?;
        expect_left(&[&sink("first"), &source], "one").await?;
        node.terminate().await?;

        let node = self.serve(&["--take-kinds", "KafkaSink"]).await?;
        cx.target.wait_ready(&sink("first")).await?;
        node.terminate().await?;

        // What is served stays so without the flag, at the new node's address. What is new is left.
        cx.apply(&sink("second")).await?;
        let node = self.serve(&[]).await?;
        expect_left(&[&sink("second"), &source], "two").await?;
        let url = format!("{}/{NAMESPACE}/kafkasinks/first", node.inlet()?.origin());
        eventually("the sink's new address", async || {
            ensure_eq!(cx.target.get(&sink("first")).await?["status"]["address"]["url"], url);
            Ok(())
        })
        .await?;
        let taken = Inlet::new(url);
        taken.send(Message::event("kept")).await?;
        ensure_eq!(kcat.wait_records(&topic, 1).await?[0].id(), "kept");
        cx.target.delete(&sink("first")).await?;
        comes_to_get(&taken, &Message::event("late"), 404, "does not exist").await?;
        node.terminate().await
    }

    async fn knatives_trust_bundles_count(&self) -> Result<()> {
        let (cx, authority) = (&self.cx, Authority::generate()?);
        let (node, subscriber) = (self.serve(&[]).await?, Subscriber::secure(&authority)?);
        let mut bundle = Resource::new("v1", "ConfigMap", KNATIVE, "roots")
            .field("data", json!({"ca.crt": authority.pem()}));
        bundle.0["metadata"]["labels"] = json!({"networking.knative.dev/trust-bundle": "true"});
        let patient = json!({"retry": 1000, "backoffPolicy": "linear", "backoffDelay": "PT0.02S"});
        let trigger = cx.trigger("secure", &subscriber.url).delivery(patient);
        cx.open_with(&trigger).await?;
        inlet(&node)?.send(Message::event("trusted")).await?;
        cx.apply(&bundle).await?;
        subscriber.wait_for("trusted").await?;
        cx.target.delete(&trigger).await?;
        node.terminate().await
    }

    async fn authentication_is_followed(&self) -> Result<()> {
        let cx = &self.cx;
        let oidc =
            |mode| json!({"authentication-oidc": "enabled", "default-authorization-mode": mode});
        cx.apply(&features(oidc("allow-same-namespace"))).await?;
        let audience = format!("eventing.knative.dev/broker/{NAMESPACE}/default");
        let from = async |namespace| {
            cx.apply(&Resource::new("v1", "ServiceAccount", namespace, "sender")).await?;
            let words = ["create", "token", "sender", "-n", namespace, "--audience", &audience];
            let bearer = format!("Bearer {}", self.cluster.kubectl(&words).await?.trim());
            anyhow::Ok(Message::event("e").with_header("authorization", &bearer))
        };
        let (nobody, neighbour, stranger) =
            (Message::event("e"), from(NAMESPACE).await?, from(KNATIVE).await?);

        let node = self.serve(&[]).await?;
        let to = inlet(&node)?;
        cx.ready(&cx.broker()).await?;
        comes_to_get(&to, &nobody, 401, "token is required").await?;
        comes_to_get(&to, &neighbour, 202, "").await?;
        comes_to_get(&to, &stranger, 403, "").await?;
        cx.apply(&features(oidc("Allow-All"))).await?;
        comes_to_get(&to, &stranger, 202, "").await?;
        cx.apply(&features(oidc("deny-all"))).await?;
        comes_to_get(&to, &neighbour, 403, "").await?;

        // Uninstalling Knative opens nothing, even for a leader that has lost the routes.
        cx.target.delete(&features(Value::Null)).await?;
        node.terminate().await?;
        if let Some(kafka) = self.site.kafka() {
            kafka.expire(&format!("{}.revisions", self.site.name), 0).await?;
        }
        let node = self.serve(&[]).await?;
        let later = cx.open(&cx.named_broker("later")).await?;
        later.post(nobody.clone()).await?.expect_status(401)?;
        inlet(&node)?.post(neighbour).await?.expect_status(403)?;
        cx.apply(&features(json!({"authentication-oidc": "disabled"}))).await?;
        comes_to_get(&later, &nobody, 202, "").await?;
        node.terminate().await
    }

    async fn strict_tls_is_followed(&self) -> Result<()> {
        let (cx, event) = (&self.cx, Message::event("plain"));
        let encryption = |mode| {
            features(json!({"authentication-oidc": "disabled", "transport-encryption": mode}))
        };
        cx.apply(&encryption("strict")).await?;
        cx.apply(&cx.broker()).await?;
        let node = self.serve(&[]).await?;
        comes_to_get(&inlet(&node)?, &event, 503, "TLS").await?;
        let broker = cx.target.wait_condition(&cx.broker(), "Ready", "False").await?;
        ensure_eq!(condition(&broker, "Ready")["reason"], "TLSNotConfigured");
        node.terminate().await?;

        let authority = Authority::generate()?;
        let (certificate, key) = authority.issue("127.0.0.1")?;
        self.site.write("tls.pem", &(certificate + &key))?;
        self.site.write("ca.crt", &authority.pem())?;
        let tls = ["--tls-cert=tls.pem", "--tls-key=tls.pem", "--transport-encryption=permissive"];
        let node = self.serve(&tls).await?;
        let (plain, secure) = (inlet(&node)?, cx.open(&cx.broker()).await?.url);
        ensure_eq!(secure, plain.url.replace("http:", "https:"));
        plain.post(event.clone()).await?.expect_refusal(404, "TLS")?;
        self.site.run(&["send", &secure, "--ca=ca.crt"]).await?.expect_success()?;
        cx.apply(&encryption("permissive")).await?;
        comes_to_get(&plain, &event, 202, "").await?;
        node.terminate().await
    }
}
