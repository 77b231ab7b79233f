//! A topic flows into another, through a source, a Broker and a sink. It holds for Switchyard's
//! CRDs and for Knative's. Sinks and sources have no class, so the cluster must be the caller's own.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{Context, Resource, condition, ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Kafka, Kcat, Kubernetes, Node};
use switchyard_testkit::services::{password, variable};

pub(crate) const NAMESPACE: &str = "flow";

pub(crate) async fn context(site: &Installation, cluster: &Kubernetes) -> Result<Context> {
    cluster.kubectl(&["create", "namespace", NAMESPACE]).await?;
    let target = cluster.target().await?.with_class(&site.name);
    Ok(Context::new(target, NAMESPACE))
}

pub(crate) async fn serve(
    site: &Installation,
    cluster: &Kubernetes,
    flags: &[&str],
) -> Result<Node> {
    let kubeconfig = cluster.kubeconfig().to_string_lossy();
    let mode = ["--kubernetes", "--kubeconfig", &kubeconfig, "--broker-class", &site.name];
    site.start(&[&mode, flags].concat()).await
}

pub(crate) fn sink(name: &str, topic: &str, servers: &str) -> Resource {
    Resource::new("eventing.knative.dev/v1alpha1", "KafkaSink", NAMESPACE, name)
        .field("spec", json!({"topic": topic, "bootstrapServers": [servers]}))
}

pub(crate) fn owning(sink: Resource) -> Resource {
    sink.spec("numPartitions", json!(1)).spec("replicationFactor", json!(1))
}

pub(crate) fn source(topic: &str, servers: &str, sink: &Resource) -> Resource {
    let sink = json!({"ref": sink.reference()});
    Resource::new("sources.knative.dev/v1beta1", "KafkaSource", NAMESPACE, "in")
        .field("spec", json!({"topics": [topic], "bootstrapServers": [servers], "sink": sink}))
}

pub(crate) async fn run(site: &Installation, cx: &Context) -> Result<()> {
    let (kcat, servers) = (Kcat::new(site)?, variable("KAFKA_BOOTSTRAP_SASL")?);
    let password = password()?;
    let (input, output) = (kcat.create("in", 1).await?, kcat.topic("out"));
    let secret = |password: &str| {
        let data = json!({"protocol": "SASL_PLAINTEXT", "user": "alice", "password": password});
        cx.object("v1", "Secret", "login").field("stringData", data)
    };
    let key = |key: &str| json!({"secretKeyRef": {"name": "login", "key": key}});
    let sasl = json!({"enable": true, "user": key("user"), "password": key("password")});
    let source = source(&input, &servers, &cx.broker()).spec("net", json!({ "sasl": sasl }));
    let source = source.option("extract", r#"{"pod": "data.pod"}"#);
    let sink = owning(sink("out", &output, &servers));
    let sink = sink.spec("auth", json!({"secret": {"ref": {"name": "login"}}}));
    let trigger = (cx.trigger("main", "").field("spec", json!({"broker": "default"})))
        .spec("subscriber", json!({"ref": sink.reference()}))
        .option("selector", &source.reference().to_string());

    for resource in [&secret("not-the-password"), &cx.broker(), &sink, &source, &trigger] {
        cx.apply(resource).await?;
    }
    for resource in [&sink, &source] {
        eventually("Kafka's reason", async || {
            let object = cx.target.get(resource).await?;
            let ready = condition(&object, "Ready").to_string();
            ensure!(ready.contains("False") && ready.contains("uthentication"), "{ready}");
            ensure!(!object["status"].to_string().contains("not-the-password"), "{object}");
            Ok(())
        })
        .await?;
    }
    cx.apply(&secret(password.trim())).await?;
    let (ready_sink, ready_source) =
        (cx.target.wait_ready(&sink).await?, cx.target.wait_ready(&source).await?);
    cx.target.wait_ready(&trigger).await?;
    let url = ready_sink["status"]["address"]["url"].as_str().unwrap_or_default();
    ensure!(url.ends_with("/flow/kafkasinks/out"), "{ready_sink}");
    ensure_eq!(ready_source["status"]["ceAttributes"][0]["type"], "dev.knative.kafka.event");
    ensure_eq!(ready_source["metadata"]["finalizers"], Value::Null);

    kcat.produce(&input, &[], &[r#"{"pod": "web"}"#]).await?;
    let record = kcat.wait_records(&output, 1).await?.remove(0);
    ensure_eq!(record.header("ce_pod"), Some("web"));
    ensure_eq!(record.header("ce_sourceid"), ready_source["metadata"]["uid"].as_str());

    let finalizers = json!([format!("switchyard.dev/{}", site.name)]);
    ensure_eq!(ready_sink["metadata"]["finalizers"], finalizers);
    for resource in [&source, &trigger, &sink] {
        cx.target.delete(resource).await?;
    }
    let kafka = Kafka::from_env()?;
    eventually("the sink's topic to go, and the source's to stay", async || {
        let topics = kafka.topics()?;
        ensure_eq!((topics.contains_key(&output), topics.contains_key(&input)), (false, true));
        Ok(())
    })
    .await?;
    ensure_eq!(site.log_excerpt(password.trim()), "");
    Ok(())
}
