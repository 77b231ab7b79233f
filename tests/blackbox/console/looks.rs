//! Every page in light, in dark and on a phone. `SCREENSHOTS=DIR` keeps the pictures.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use switchyard_conformance::{Message, Resource, ensure_eq, envelope};
use switchyard_testkit::process::{Installation, Node};

use super::page::Page;
use super::shop::Shop;
use super::webdriver::{ARROW_DOWN, ENTER, ESCAPE};

scenarios!(embedded: every_page_fits_in_light_and_dark);

/// Rates are averages, so a picture is only true to life after this much traffic.
const WARM_UP: Duration = Duration::from_secs(20);

/// Each look's name, colour scheme and viewport. The last is left in place.
const LOOKS: [(&str, &str, u32, u32); 3] =
    [("phone", "light", 390, 844), ("dark", "dark", 1280, 800), ("light", "light", 1280, 800)];

fn folder() -> Option<PathBuf> {
    std::env::var_os("SCREENSHOTS").map(PathBuf::from)
}

async fn every_page_fits_in_light_and_dark(site: &Installation) -> Result<()> {
    let (node, page) = tokio::try_join!(site.start(&[]), Page::start(site))?;
    let shop = Shop::open(&node).await?;
    let forecast = Resource::trigger("warehouse", "forecast", "stock", "");
    let pause = json!({ "metadata": { "annotations": { "switchyard.dev/paused": "true" } } });
    node.target().patch(&forecast, &pause).await?;
    let outcome = tokio::select! {
        outcome = trade(&shop) => outcome,
        outcome = visit_pages(&page, &node) => outcome,
    };
    page.finish(outcome).await
}

/// Goes on until it is dropped.
async fn trade(shop: &Shop) -> Result<()> {
    let mut ticks = tokio::time::interval(Duration::from_millis(200));
    let kinds = [("order.created", 1), ("invoice.issued", 1), ("order.paid", 2)];
    for number in 1000_usize.. {
        ticks.tick().await;
        let due = kinds.into_iter().chain([("order.cancelled", 5)]);
        let due = due.filter(|(_, period)| number.is_multiple_of(*period));
        shop.send_orders(&due.map(|(kind, _)| (kind, number)).collect::<Vec<_>>()).await?;
        let kind = if number.is_multiple_of(4) { "stock.low" } else { "stock.changed" };
        let stock = envelope(&number.to_string(), json!({ "type": kind }));
        shop.stock.send(Message::structured(&stock)).await?;
    }
    Ok(())
}

async fn visit_pages(page: &Page, node: &Node) -> Result<()> {
    page.open(node, "").await?;
    if folder().is_some() {
        tokio::time::sleep(WARM_UP).await;
    }
    page.wait_worst("shop/refunds").await?;
    look_at(page, "flow").await?;
    page.browser.press("?").await?;
    look_at(page, "keys").await?;
    page.browser.press(ESCAPE).await?;

    page.open(node, "triggers/shop/refunds").await?;
    page.wait_text("letter", "order.cancelled").await?;
    look_at(page, "trigger").await?;
    // New letters move the rows, which a click could miss.
    page.browser.press(&[ARROW_DOWN, ENTER].concat()).await?;
    page.wait_count("event-json", 1).await?;
    page.value("document.querySelector('[open]').scrollIntoView()").await?;
    look_at(page, "letter").await?;
    page.click("redrive").await?;
    page.wait_each("confirm", "it.disabled", &["false"]).await?;
    look_at(page, "redrive").await?;
    page.browser.press(ESCAPE).await?;

    page.open(node, "tail/shop/orders").await?;
    page.wait_text("event", "order.paid").await?;
    look_at(page, "tail").await?;

    page.open(node, "filter/shop/orders").await?;
    page.fill("filter-input", "region = 'eu'").await?;
    page.click("try").await?;
    page.wait_text("trial-summary", " of ").await?;
    look_at(page, "filter").await
}

pub(super) async fn look_at(page: &Page, name: &str) -> Result<()> {
    for (look, scheme, width, height) in LOOKS {
        page.browser.prefer_scheme(scheme).await?;
        page.browser.resize(width, height).await?;
        if let Some(folder) = folder() {
            std::fs::create_dir_all(&folder)?;
            let picture = page.browser.screenshot().await?;
            std::fs::write(folder.join(format!("{name}-{look}.png")), picture)?;
        }
        let is_dark =
            "getComputedStyle(document.documentElement).backgroundColor.match(/\\d+/)[0] < 128";
        ensure_eq!(page.value(is_dark).await?, scheme == "dark", "{name} is dark, as {look}");
        let needed = page.value("document.documentElement.scrollWidth").await?;
        ensure!(needed.as_u64() <= Some(width.into()), "{name} is {needed} px wide, as {look}");
    }
    Ok(())
}
