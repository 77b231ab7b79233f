//! What senders and subscribers write is shown as text.

use anyhow::Result;
use serde_json::json;
use switchyard_conformance::{Message, Reply, Subscriber, ensure_eq, envelope};
use switchyard_testkit::process::Node;

use super::page::Page;

/// Without quotes, so that it reads the same inside JSON.
fn markup(place: &str) -> String {
    format!("<b class=planted>{place}</b><img class=planted src=x onerror=alert(1)>")
}

pub(super) async fn shows_as_text(page: &Page, node: &Node) -> Result<()> {
    let error = Message::default().with_body("text/html", markup("error"));
    let subscriber = Subscriber::start(move |_| Reply::new(400, error.clone()))?;
    let trigger = node.context.trigger("marked", &subscriber.url);
    let inlet = node.context.open_with(&trigger.filter(json!({ "type": markup("type") }))).await?;
    let members = json!({
        "type": markup("type"),
        "subject": markup("subject"),
        "datacontenttype": "text/html",
        "data": markup("data"),
    });
    inlet.send(Message::structured(&envelope(&markup("id"), members))).await?;
    node.context.dead_letters("marked", 1).await?;

    page.open(node, "triggers/test/marked").await?;
    expect_event_as_text(page, "letter").await?;
    page.wait_text("letter", &markup("error")).await?;

    page.open(node, "tail/test/default").await?;
    expect_event_as_text(page, "event").await?;

    page.open(node, "filter/test/default").await?;
    // The reason for a miss quotes the event's value.
    page.fill("filter-input", "subject = 'other'").await?;
    page.click("try").await?;
    page.wait_text("trial-summary", "0 of 1").await?;
    expect_event_as_text(page, "event").await?;

    page.open(node, "").await?;
    page.wait_text("trigger", "marked").await?;
    expect_nothing_planted(page).await?;
    page.fill("search", "<b class=planted>").await?;
    page.wait_count("empty", 1).await?;
    expect_nothing_planted(page).await
}

async fn expect_event_as_text(page: &Page, row: &str) -> Result<()> {
    page.wait_text(row, &markup("type")).await?;
    page.click(row).await?;
    for place in ["id", "type", "subject", "data"] {
        page.wait_text("event-json", &markup(place)).await?;
    }
    expect_nothing_planted(page).await
}

async fn expect_nothing_planted(page: &Page) -> Result<()> {
    let planted = page.value("document.querySelectorAll('.planted').length").await?;
    ensure_eq!(planted, 0, "elements made from data");
    Ok(())
}
