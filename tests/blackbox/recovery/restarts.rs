//! What an orderly stop keeps.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{Message, Reply, Subscriber, ensure_eq, numbered};
use switchyard_testkit::process::Installation;

scenarios!(both:
    sigterm_loses_and_repeats_nothing,
    resources_attempts_and_dead_letters_survive_a_restart,
);
scenarios!(embedded: a_data_folder_serves_one_process_at_a_time);

async fn sigterm_loses_and_repeats_nothing(site: &Installation) -> Result<()> {
    let subscriber = Subscriber::start(|_| Reply::accept().after(Duration::from_millis(200)))?;
    let node = site.start(&[]).await?;
    let inlet = node.context.route(&subscriber).await?;
    inlet.send(Message::event("first")).await?;
    subscriber.wait_for("first").await?;
    let mut ids = numbered("e", 400);
    inlet.send_ids(&ids).await?;
    node.terminate().await?;

    let node = site.start(&[]).await?;
    node.inlet()?.send(Message::event("last")).await?;
    ids.extend(["first", "last"].map(String::from));
    subscriber.wait_ids(&ids).await?;
    node.terminate().await?;
    subscriber.expect_exactly(&ids).await
}

async fn resources_attempts_and_dead_letters_survive_a_restart(site: &Installation) -> Result<()> {
    let subscriber = Subscriber::start(|got| Reply::status(got.id.parse().unwrap_or(202)))?;
    let node = site.start(&[]).await?;
    let delivery = json!({ "retry": 5, "backoffPolicy": "linear", "backoffDelay": "PT0.3S" });
    let trigger = node.context.trigger("main", &subscriber.url).delivery(delivery);
    let deleted = node.context.trigger("deleted", &subscriber.url);
    let inlet = node.context.open_with(&trigger).await?;
    node.context.ready(&deleted).await?;
    node.target().delete(&deleted).await?;
    let before = node.context.ready(&trigger.clone().annotate("example.com/a", "b")).await?;
    inlet.send(Message::event("400")).await?;
    node.context.dead_letters("main", 1).await?;
    inlet.send(Message::event("503")).await?;
    subscriber.wait_count(3).await?;
    node.terminate().await?;
    ensure!(subscriber.attempts("503") < 6, "the stop waited for every retry");

    let node = site.start(&[]).await?;
    let after = node.target().wait_ready(&trigger).await?;
    for field in ["/spec", "/metadata/uid", "/metadata/generation", "/metadata/annotations"] {
        ensure_eq!(after.pointer(field), before.pointer(field), "{field}");
    }
    ensure_eq!(node.target().list_like(&trigger).await?.len(), 1);
    let address = &node.target().wait_ready(&node.context.broker()).await?["status"]["address"];
    ensure_eq!(address["url"], node.inlet()?.url);

    let letters = node.context.dead_letters("main", 2).await?;
    let mut attempts: Vec<_> = letters.iter().map(|letter| letter["attempts"].as_u64()).collect();
    attempts.sort();
    ensure_eq!(attempts, [Some(1), Some(6)]);
    ensure_eq!((subscriber.attempts("400"), subscriber.attempts("503")), (1, 6));
    Ok(())
}

async fn a_data_folder_serves_one_process_at_a_time(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    site.spawn(site.serve_command(&[]))?.finish().await?.expect_failure(&["data"])?;
    let (inlet, subscriber) = node.context.pipe().await?;
    node.context.expect_only(&inlet, &subscriber, &[]).await
}
