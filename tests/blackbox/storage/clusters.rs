//! Brokers with a Kafka cluster or credentials of their own.

use anyhow::{Context as _, Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};
use switchyard_conformance::{
    Context, Inlet, Message, Reply, Resource, Subscriber, condition, ensure_eq, eventually,
    numbered,
};
use switchyard_testkit::faults::Cluster;
use switchyard_testkit::process::{Installation, Node};
use switchyard_testkit::services::{secret_file, variable};

use crate::support::scenario::full_size;
use crate::support::topic_of;

scenarios!(kafka: a_broker_lives_on_its_own_connection);

const EXTERNAL_TOPIC: &str = "kafka.eventing.knative.dev/external.topic";
/// Nothing listens on a privileged port of the loopback address.
const NOWHERE: &str = "127.0.0.1:1";

fn config_map(cx: &Context, name: &str, data: Value) -> Resource {
    cx.object("v1", "ConfigMap", name).field("data", data)
}

/// Applies a ConfigMap, and returns a Broker of the same name that uses it.
async fn broker_with(cx: &Context, name: &str, data: Value) -> Result<Resource> {
    let config = config_map(cx, name, data);
    cx.apply(&config).await?;
    Ok(cx.named_broker(name).spec("config", config.reference()))
}

fn write_certificate(site: &Installation, user: &str) -> Result<()> {
    site.write("home/user.crt", &secret_file(&format!("{user}.crt"))?)?;
    site.write("home/user.key", &secret_file(&format!("{user}.key"))?)
}

/// Starts a node whose own connection is by mutual TLS.
async fn start_as(site: &Installation, user: &str) -> Result<Node> {
    site.write("home/protocol", "SSL")?;
    site.write("home/ca.crt", &secret_file("ca.crt")?)?;
    write_certificate(site, user)?;
    let mut serve = site.command(&["serve", "--installation", &site.name, "--partitions=2"]);
    serve.args(["--kafka", &variable("KAFKA_BOOTSTRAP_MTLS")?, "--kafka-secret", "home"]);
    serve.arg("--external-topics=*=*");
    serve.args(["--ingress-addr", "127.0.0.1:0", "--admin-addr", "127.0.0.1:0"]);
    Node::attach(site.spawn(serve)?).await
}

async fn a_broker_lives_on_its_own_connection(site: &Installation) -> Result<()> {
    let (node, kafka) = (start_as(site, "alice").await?, site.kafka().context("no Kafka")?);
    let cx = &node.context;
    let (sasl, tls) = (variable("KAFKA_BOOTSTRAP_SASL")?, variable("KAFKA_BOOTSTRAP_SASL_TLS")?);
    let secret = |keys: Value| cx.object("v1", "Secret", "login").field("stringData", keys);
    let on = |servers: &str| json!({"bootstrap.servers": servers, "auth.secret.ref.name": "login"});
    let scram = |user: &str, password: &str| {
        json!({
            "protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-256",
            "user": user, "password": password,
        })
    };
    let (alices, bobs) = (secret_file("alice.password")?, secret_file("bob.password")?);

    // It stays unreachable throughout, and holds up nothing.
    let lost = broker_with(cx, "lost", json!({"bootstrap.servers": NOWHERE})).await?;
    cx.apply(&lost).await?;

    cx.apply(&secret(scram("alice", &bobs))).await?;
    let broker = broker_with(cx, "default", on(&sasl)).await?;
    let refused = condition(&cx.unready(&broker).await?, "Ready").to_string();
    ensure!(refused.to_lowercase().contains("authentication"), "{refused}");
    ensure!(!refused.contains(&bobs), "the status shows the password");

    cx.apply(&secret(scram("alice", &alices))).await?;
    let inlet = cx.open(&broker).await?;
    let subscriber = Subscriber::start(|request| {
        Reply::status(if request.id == "refused" { 400 } else { 202 })
    })?;
    cx.ready(&cx.trigger("main", &subscriber.url)).await?;
    let mut ids = numbered("e", 150);
    inlet.send_ids(&ids[..30]).await?;
    inlet.send(Message::event("refused")).await?;
    cx.dead_letters("main", 1).await?;

    // Events flow while the Secret changes, and then while the address does.
    let rotated = secret(scram("bob", &bobs));
    tokio::try_join!(cx.apply(&rotated), inlet.send_ids(&ids[30..60]))?;
    subscriber.wait_ids(&ids[..60]).await?;
    let mut over_tls = scram("alice", &alices);
    (over_tls["protocol"], over_tls["ca.crt"]) = ("SASL_SSL".into(), secret_file("ca.crt")?.into());
    let rotation = async {
        cx.apply(&cx.object("v1", "Secret", "next").field("stringData", over_tls)).await?;
        let data = json!({"bootstrap.servers": tls, "auth.secret.ref.name": "next"});
        cx.apply(&config_map(cx, "default", data)).await?;
        eventually("the new address", async || {
            let status = &cx.target.wait_ready(&broker).await?["status"];
            ensure_eq!(status["annotations"]["bootstrap.servers"], tls);
            Ok(())
        })
        .await
    };
    tokio::try_join!(rotation, inlet.send_ids(&ids[60..90]))?;

    // The checkpoints and the lead move to a new certificate of the installation's.
    write_certificate(site, "bob")?;
    inlet.send_ids(&ids[90..120]).await?;
    eventually("the old clients to close", async || {
        ensure!(site.logs().concat().contains("new Kafka credentials are in use"), "not yet");
        Ok(())
    })
    .await?;
    inlet.send_ids(&ids[120..]).await?;
    ids.push("refused".into());
    subscriber.expect_exactly(&ids).await?;

    let theirs = format!("{}-theirs", site.name);
    kafka.create_topic(&theirs, 1).await?;
    let holder = cx.named_broker("holder").annotate(EXTERNAL_TOPIC, &theirs);
    eventually("a leader", async || cx.ready(&holder).await).await?;
    let rival = broker_with(cx, "rival", on(&sasl)).await?.annotate(EXTERNAL_TOPIC, &theirs);
    ensure_eq!(condition(&cx.unready(&rival).await?, "Ready")["reason"], "TopicInUse");

    let unreachable = condition(&cx.unready(&lost).await?, "Ready").to_string();
    ensure!(unreachable.contains(NOWHERE), "{unreachable}");

    let topic = topic_of(cx, &broker).await?;
    let (_, uid) = topic.rsplit_once('.').context("the topic has no UID")?;
    let count = || anyhow::Ok(kafka.topics()?.keys().filter(|name| name.ends_with(uid)).count());
    ensure_eq!(count()?, 2);
    cx.target.delete(&cx.object("v1", "Secret", "next")).await?;
    cx.target.wait_condition(&broker, "Ready", "False").await?;
    cx.target.delete(&broker).await?;
    eventually("the Broker's topics to go", async || {
        ensure_eq!(count()?, 0);
        Ok(())
    })
    .await?;

    if full_size() {
        a_lost_topic_stalls_no_neighbour(site, cx, on(&sasl)).await?;
        on_a_second_cluster(site, cx).await?;
    }
    node.terminate().await?;
    for password in [alices, bobs] {
        ensure!(!site.logs().concat().contains(&password), "the log shows a password");
    }
    Ok(())
}

async fn pipe(cx: &Context, broker: &Resource, trigger: &str) -> Result<(Inlet, Subscriber)> {
    let (inlet, subscriber) = (cx.open(broker).await?, Subscriber::accepting()?);
    cx.ready(&Resource::trigger(&cx.namespace, trigger, broker.name(), &subscriber.url)).await?;
    Ok((inlet, subscriber))
}

async fn a_lost_topic_stalls_no_neighbour(
    site: &Installation,
    cx: &Context,
    config: Value,
) -> Result<()> {
    let robbed = broker_with(cx, "robbed", config.clone()).await?;
    let neighbour = broker_with(cx, "neighbour", config).await?;
    let mut pipes = vec![pipe(cx, &robbed, "first").await?, pipe(cx, &neighbour, "other").await?];
    let ids = numbered("e", 20);
    for (inlet, subscriber) in &pipes {
        inlet.send_ids(&ids[..10]).await?;
        subscriber.wait_ids(&ids[..10]).await?;
    }
    site.kafka().context("no Kafka")?.delete_topic(&topic_of(cx, &robbed).await?).await?;
    // A new Trigger has the controller look at the topic, and so make it again.
    pipes.push(pipe(cx, &robbed, "second").await?);
    for (inlet, subscriber) in &pipes {
        inlet.send_ids(&ids[10..]).await?;
        subscriber.wait_ids(&ids[10..]).await?;
    }
    Ok(())
}

async fn on_a_second_cluster(site: &Installation, cx: &Context) -> Result<()> {
    let (mut second, kafka) = (Cluster::start(1).await?, site.kafka().context("no Kafka")?);
    let there = json!({"bootstrap.servers": second.bootstrap()});
    let far = broker_with(cx, "far", there.clone()).await?;
    let (far_inlet, far_subscriber) = pipe(cx, &far, "far").await?;
    let topic = topic_of(cx, &far).await?;
    ensure!(!kafka.topics()?.contains_key(&topic), "{topic} is on the installation's cluster");

    let near = broker_with(cx, "near", json!({})).await?;
    let (near_inlet, near_subscriber) = pipe(cx, &near, "near").await?;
    cx.apply(&config_map(cx, "near", there)).await?;
    let refused = cx.target.wait_condition(&near, "Ready", "False").await?;
    ensure_eq!(condition(&refused, "Ready")["reason"], "ClusterChanged");

    let ids = numbered("e", 40);
    far_inlet.send_ids(&ids[..20]).await?;
    second.stop(0, Signal::TERM).await?;
    let meanwhile = async {
        near_inlet.send_ids(&ids).await?;
        near_subscriber.expect_exactly(&ids).await
    };
    let (refusal, ()) = tokio::try_join!(far_inlet.post(Message::event("down")), meanwhile)?;
    refusal.expect_status(503)?;
    second.launch(0)?;
    second.wait_whole().await?;
    far_inlet.send_ids(&ids[20..]).await?;
    far_subscriber.wait_ids(&ids).await
}
