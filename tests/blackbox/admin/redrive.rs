//! Listing, redriving and purging dead letters.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};
use switchyard_conformance::{
    Client, Message, Reply, Subscriber, ensure_eq, envelope, eventually, numbered,
};
use switchyard_testkit::process::{Installation, Kcat, Node};

use crate::support::commands::{client, expect_parts};
use crate::support::scenario::scaled;

scenarios!(both: dead_letters_are_listed_redriven_and_purged);
scenarios!(embedded:
    a_crash_during_a_redrive_loses_nothing,
    a_source_redrives_its_own_letters,
    completions_name_the_commands,
);

const MAIN: &str = "/apis/switchyard.dev/v1/namespaces/test/triggers/main/deadletters";

/// Refuses everything until the flag is set, and the event `poison` always.
fn mendable() -> Result<(Subscriber, Arc<AtomicBool>)> {
    let mended = Arc::new(AtomicBool::new(false));
    let flag = mended.clone();
    let subscriber =
        Subscriber::start(move |got| match flag.load(Relaxed) && got.id != "poison" {
            true => Reply::accept(),
            false => Reply::new(400, Message::default().with_body("text/plain", "no such order")),
        })?;
    Ok((subscriber, mended))
}

async fn letters(site: &Installation, node: &Node, words: &str) -> Result<Value> {
    let output = client(site, node, &format!("dead-letters {words} -o json")).await?;
    Ok(serde_json::from_str(&output.expect_success()?)?)
}

async fn wait_total(node: &Node, path: &str, total: usize) -> Result<()> {
    eventually(&format!("{total} letters at {path}"), async || {
        let page = node.target().fetch(&format!("{path}?limit=0")).await?.expect_status(200)?;
        ensure_eq!(page.json()["total"], total);
        Ok(())
    })
    .await
}

fn ids_in(listing: &Value) -> Vec<&str> {
    let items = listing["items"].as_array().into_iter().flatten();
    items.filter_map(|letter| letter["event"]["id"].as_str()).collect()
}

async fn dead_letters_are_listed_redriven_and_purged(site: &Installation) -> Result<()> {
    let ((subscriber, mended), bystander) = (mendable()?, Subscriber::accepting()?);
    let (node, doomed) = (site.start(&[]).await?, Subscriber::answering(&[400])?);
    // On Kafka, half of the commands go to a process that delivers nothing.
    let other = match site.kafka() {
        Some(_) => Some(site.start(&["--roles", "ingress"]).await?),
        None => None,
    };
    let (cx, other) = (&node.context, other.as_ref().unwrap_or(&node));
    let (main, gone) = (cx.trigger("main", &subscriber.url), cx.trigger("gone", &doomed.url));
    let inlet = cx.open_with(&main).await?;
    cx.ready(&gone).await?;
    cx.ready(&cx.trigger("bystander", &bystander.url)).await?;
    let mut ids = numbered("e", 30);
    ids.extend(["poison", "chosen"].map(String::from));
    inlet.send_ids(&ids).await?;
    wait_total(&node, &MAIN.replace("triggers/main", "brokers/default"), 64).await?;

    let first = letters(site, other, "list test/main --limit 20").await?;
    let rest = format!("list test/main --continue {}", first["continue"]);
    let rest = letters(site, &node, &rest).await?;
    let mut paged = [ids_in(&first), ids_in(&rest)].concat();
    paged.reverse();
    ensure_eq!(ids_in(&letters(site, other, "list test/main --newest").await?), paged);
    ensure_eq!((paged.len(), &rest["continue"]), (32, &Value::Null));
    ensure_eq!(first["items"][0]["answer"], "no such order");
    let table = client(site, &node, "dead-letters list test/main --id chosen --since 1h").await?;
    expect_parts(&table.expect_success()?, &["answered 400", "1 of 32 dead letters"])?;

    // A slip must not widen a purge.
    for (query, cause) in [("tpye=a", "tpye"), ("limit=1", "listings"), ("filter=x", "filter")] {
        let url = format!("{}{MAIN}?{query}", node.target().url);
        let answer = Client::http1().request(Method::DELETE, &url, Message::default()).await?;
        answer.expect_refusal(400, cause)?;
    }
    ensure_eq!(letters(site, other, "purge test/main --dry-run").await?["matched"], 32);
    ensure_eq!(letters(site, other, "purge test/main --status 500").await?["done"], 0);

    // Today's filter has no say, and the letters of a deleted Trigger have nowhere to go.
    mended.store(true, Relaxed);
    node.target().delete(&gone).await?;
    cx.ready(&main.filter(json!({ "type": "another" }))).await?;
    let chosen = r#"redrive test/main --filter {"exact":{"id":"chosen"}}"#;
    ensure_eq!(letters(site, other, chosen).await?["done"], 1);
    ensure_eq!(subscriber.wait_count(33).await?[32].id, "chosen");
    eventually("the Trigger to be gone", async || {
        let estimate = letters(site, &node, "redrive --broker test/default --dry-run").await?;
        ensure_eq!((&estimate["matched"], &estimate["left"]), (&json!(31), &json!(32)));
        Ok(())
    })
    .await?;
    client(site, &node, "dead-letters redrive test/gone").await?.expect_failure(&["not every"])?;
    ensure_eq!(letters(site, &node, "purge test/gone").await?["done"], 32);

    let both = r#"redrive test/main --filter {"prefix":{"id":"e"}}"#;
    let (one, two) = tokio::try_join!(letters(site, &node, both), letters(site, other, both))?;
    ensure_eq!([one, two].iter().filter_map(|job| job["done"].as_u64()).sum::<u64>(), 30);
    ensure_eq!(letters(site, other, "redrive test/main").await?["done"], 1);
    subscriber.wait_count(64).await?;
    wait_total(other, MAIN, 1).await?;
    ensure_eq!(ids_in(&letters(site, &node, "list --broker test/default").await?), ["poison"]);
    ensure!(ids.iter().all(|id| subscriber.attempts(id) == 2), "{:?}", subscriber.arrivals());
    bystander.expect_exactly(&ids).await
}

async fn a_crash_during_a_redrive_loses_nothing(site: &Installation) -> Result<()> {
    let ((subscriber, mended), node) = (mendable()?, site.start(&[]).await?);
    let inlet = node.context.open_with(&node.context.trigger("main", &subscriber.url)).await?;
    // Large events make a job of many steps.
    let (ids, large) = (numbered("e", scaled(200, 3000)), json!({ "data": "x".repeat(60_000) }));
    for some in ids.chunks(10) {
        inlet.send_burst(some, &large).await?;
    }
    wait_total(&node, MAIN, ids.len()).await?;
    // Else the crash would also repeat the first attempts, which could hide a loss.
    node.terminate().await?;
    mended.store(true, Relaxed);

    let node = site.start(&[]).await?;
    let url = format!("{}{MAIN}/redrive", node.target().url);
    Client::http1().post(&url, Message::default()).await?.expect_status(202)?;
    subscriber.wait_count(ids.len() + 1).await?;
    node.kill().await?;

    let node = site.start(&[]).await?;
    let job = letters(site, &node, "redrive test/main").await?;
    println!("the crash left {} of {} letters", job["done"], ids.len());
    wait_total(&node, MAIN, 0).await?;
    eventually("every letter", async || {
        let missing = ids.iter().filter(|id| subscriber.attempts(id) < 2).count();
        ensure!(missing == 0, "{missing} are missing");
        Ok(())
    })
    .await
}

async fn a_source_redrives_its_own_letters(site: &Installation) -> Result<()> {
    let ((subscriber, mended), kcat, node) =
        (mendable()?, Kcat::new(site)?, site.start(&[]).await?);
    let (cx, topic) = (&node.context, kcat.topic("in"));
    cx.ready(&crate::topics::creating_sink(cx, &kcat, "in", 1)).await?;
    let destination = json!({ "uri": subscriber.url });
    cx.ready(&crate::topics::source(cx, &kcat, "in", &topic, destination)).await?;
    let events = ["poison", "sound"].map(|id| envelope(id, json!({})).to_string());
    kcat.produce(&topic, &["-Hcontent-type=application/cloudevents+json"], &events).await?;
    let path = MAIN.replace("triggers/main", "kafkasources/in");
    wait_total(&node, &path, 2).await?;

    mended.store(true, Relaxed);
    ensure_eq!(letters(site, &node, "redrive --kafka-source test/in").await?["done"], 2);
    subscriber.wait_count(4).await?;
    wait_total(&node, &path, 1).await?;
    ensure_eq!(ids_in(&letters(site, &node, "list --kafka-source test/in").await?), ["poison"]);
    ensure_eq!(subscriber.attempts("sound"), 2);
    Ok(())
}

async fn completions_name_the_commands(site: &Installation) -> Result<()> {
    for shell in ["bash", "zsh", "fish"] {
        let script = site.run(&["completions", shell]).await?.expect_success()?;
        expect_parts(&script, &["dead-letters", "redrive", "dry-run"])?;
    }
    site.run(&["completions", "csh"]).await?.expect_failure(&["bash"])
}
