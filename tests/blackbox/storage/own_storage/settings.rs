//! Topics that were made by hand, and the replicas of those that we make.

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use switchyard_conformance::{Message, Subscriber, condition, ensure_eq};
use switchyard_testkit::faults::{Cluster, Settings};
use switchyard_testkit::process::{Installation, Kafka};

scenarios!(kafka: topics_made_by_hand_are_kept_from_expiring);
scenarios!(embedded: three_nodes_with_default_settings_hold_three_copies);

const LEDGERS: [&str; 4] = ["resources", "revisions", "claims", "cluster"];

async fn topics_made_by_hand_are_kept_from_expiring(site: &Installation) -> Result<()> {
    let kafka = site.kafka().context("no Kafka")?;
    let own = |suffix: &str| format!("{}.{suffix}", site.name);
    for suffix in LEDGERS.into_iter().chain(["checkpoints"]) {
        kafka.create_topic(&own(suffix), 1).await?;
    }
    let node = site.start(&[]).await?;
    for suffix in LEDGERS {
        ensure_eq!(kafka.topic_setting(&own(suffix), "retention.ms").await?, "-1", "{suffix}");
    }
    ensure_eq!(kafka.topic_setting(&own("checkpoints"), "cleanup.policy").await?, "compact");
    let log = node.process.stderr();
    ensure!(log.contains(&format!("{}, which had retention.ms=", own("revisions"))), "{log}");
    let (inlet, subscriber) = node.context.pipe().await?;
    node.context.expect_only(&inlet, &subscriber, &[]).await
}

async fn three_nodes_with_default_settings_hold_three_copies(site: &Installation) -> Result<()> {
    let cluster = Cluster::start_with(3, Settings::Default).await?;
    let kafka = Kafka::at(cluster.bootstrap())?;
    let by_hand = format!("{}.moves", site.name);
    kafka.create_topic(&by_hand, 1).await?;
    let node = site.start(&["--kafka", &kafka.bootstrap]).await?;
    let (cx, refusing) = (&node.context, Subscriber::answering(&[400])?);
    cx.route(&refusing).await?.send(Message::event("dead")).await?;
    cx.dead_letters("main", 1).await?;
    let sink = (cx.object("eventing.knative.dev/v1alpha1", "KafkaSink", "out"))
        .spec("bootstrapServers", json!([kafka.bootstrap]))
        .spec("topic", json!("out"))
        .spec("numPartitions", json!(1))
        .spec("replicationFactor", json!(3));
    cx.ready(&sink).await?;

    let mut made = kafka.replicas()?;
    made.retain(|topic, _| !topic.starts_with("__") && *topic != by_hand);
    for kind in [".broker.", ".dead-letters.", ".checkpoints", ".revisions", ".resources", "out"] {
        ensure!(made.keys().any(|topic| topic.contains(kind)), "no {kind} among {made:?}");
    }
    for (topic, replicas) in made {
        ensure_eq!(replicas, 3, "{topic}");
        ensure_eq!(kafka.topic_setting(&topic, "min.insync.replicas").await?, "2", "{topic}");
    }
    let broker = cx.target.wait_condition(&cx.broker(), "Durable", "False").await?;
    let message = condition(&broker, "Durable")["message"].as_str().unwrap_or_default();
    ensure!(message.starts_with(&format!("topic {by_hand} has replication factor 1")), "{message}");
    ensure_eq!(message.matches("topic ").count(), 1, "{message}");
    Ok(())
}
