//! The work that the console gives a browser does not grow with the installation.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use switchyard_conformance::{Message, Resource, Subscriber, numbered};
use switchyard_testkit::process::{Installation, Node};

use super::page::Page;
use crate::support::scenario::scaled;

scenarios!(embedded: pages_stay_small_with_thousands_of_triggers);

const ROWS_PER_PAGE: usize = 50;
const ROWS_OF_TAIL: usize = 200;
const MOST_ELEMENTS: u64 = 3_000;
const MOST_ANSWER_BYTES: u64 = 64 << 10;

async fn pages_stay_small_with_thousands_of_triggers(site: &Installation) -> Result<()> {
    let (names, subscriber) =
        (numbered("t", scaled(2_000, 10_000)), Subscriber::answering(&[500])?);
    let mut manifests = Resource::broker("test", "default").0.to_string();
    for name in &names {
        let trigger = Resource::trigger("test", name, "default", &subscriber.url);
        manifests += &format!("\n---\n{}", trigger.filter(json!({ "type": name })).0);
    }
    site.write("many.yaml", &manifests)?;
    let flags = ["-f", "many.yaml", "--partitions", "1"];
    let (node, page) = tokio::try_join!(site.start(&flags), Page::start(site))?;
    let outcome = browse(&page, &node, &names).await;
    page.finish(outcome).await
}

async fn browse(page: &Page, node: &Node, names: &[String]) -> Result<()> {
    let (inlet, last) = (node.inlet()?, names.last().context("no Triggers")?);
    node.target().wait_ready(&node.context.trigger(last, "")).await?;
    inlet.send(Message::event("fails").with("type", last)).await?;
    timed("the first page", async {
        page.open(node, "").await?;
        page.wait_count("trigger", ROWS_PER_PAGE).await
    })
    .await?;
    page.wait_worst(&format!("test/{last}")).await?;
    timed("the next page", async {
        page.click("page-next").await?;
        page.wait_text("page-range", "51").await?;
        page.wait_count("trigger", ROWS_PER_PAGE).await
    })
    .await?;
    expect_small(page).await?;
    timed("a search, typing included", async {
        page.fill("search", "t-01234").await?;
        page.wait_each("trigger", "it.dataset.name", &["test/t-01234"]).await
    })
    .await?;
    timed("a Trigger's page", async {
        page.click("trigger").await?;
        page.wait_text("trigger-state", "Flowing").await
    })
    .await?;

    page.open(node, "tail/test/default").await?;
    page.wait_text("tail-status", "Live").await?;
    inlet.send_burst(&numbered("flood", 3 * ROWS_OF_TAIL), &json!({})).await?;
    page.wait_count("event", ROWS_OF_TAIL).await?;
    inlet.send(Message::event("after-the-flood")).await?;
    page.wait_text("event", "after-the-flood").await?;
    page.wait_count("event", ROWS_OF_TAIL).await?;
    expect_small(page).await
}

async fn expect_small(page: &Page) -> Result<()> {
    let number = async |expression| page.value(expression).await?.as_u64().context("no number");
    let elements = number("document.querySelectorAll('*').length").await?;
    let largest = number(
        "Math.max(...performance.getEntriesByType('resource')
            .filter(it => it.initiatorType == 'fetch').map(it => it.decodedBodySize))",
    )
    .await?;
    println!("{elements} elements; the largest answer had {largest} bytes");
    ensure!(elements <= MOST_ELEMENTS, "the page has {elements} elements");
    ensure!((1..=MOST_ANSWER_BYTES).contains(&largest), "the largest answer had {largest} bytes");
    Ok(())
}

async fn timed(what: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
    let start = Instant::now();
    work.await?;
    println!("{what}: {} ms", start.elapsed().as_millis());
    Ok(())
}
