//! The web console, in headless Chromium. `chromedriver` must be on the `PATH`.

mod looks;
mod markup;
mod page;
mod scale;
mod shop;
mod webdriver;

use anyhow::{Result, ensure};
use switchyard_conformance::{Resource, ensure_eq};
use switchyard_testkit::process::{Installation, Node};

use self::page::Page;
use self::shop::{REFUND_ERROR, Shop};
use self::webdriver::{ARROW_DOWN, ENTER, ESCAPE};

scenarios!(embedded: an_operator_finds_a_fault_and_puts_it_right);

const CANCELLED: [&str; 3] = ["cancelled-1", "cancelled-2", "cancelled-3"];

async fn an_operator_finds_a_fault_and_puts_it_right(site: &Installation) -> Result<()> {
    let (node, page) = tokio::try_join!(site.start(&[]), Page::start(site))?;
    let outcome = async {
        let shop = Shop::open(&node).await?;
        let cancelled = [1, 2, 3].map(|number| ("order.cancelled", number));
        shop.send_orders(&[&cancelled[..], &[("order.paid", 4), ("order.paid", 5)]].concat())
            .await?;
        a_filter_is_tried_on_recent_events(&page, &node).await?;
        dead_letters_are_redriven_by_keyboard(&page, &node, &shop).await?;
        the_tail_shows_events_as_they_come(&page, &node, &shop).await?;
        a_trigger_is_replayed_paused_and_resumed(&page, &node, &shop).await?;
        markup::shows_as_text(&page, &node).await?;
        node.terminate().await?;
        a_protected_port_asks_for_a_token(&page, site).await
    };
    let outcome = outcome.await;
    page.finish(outcome).await
}

async fn dead_letters_are_redriven_by_keyboard(
    page: &Page,
    node: &Node,
    shop: &Shop,
) -> Result<()> {
    page.open(node, "").await?;
    page.wait_worst("shop/refunds").await?;
    page.browser.press("/refund").await?;
    page.wait_each("trigger", "it.dataset.name", &["shop/refunds"]).await?;
    page.browser.press(&[ARROW_DOWN, ENTER].concat()).await?;
    page.wait_text("trigger-title", "refunds").await?;
    page.wait_text("error", "500").await?;
    page.wait_count("letter", 3).await?;
    page.browser.press(&[ARROW_DOWN, ENTER].concat()).await?;
    page.wait_text("event-json", "order.cancelled").await?;
    page.wait_text("letter", REFUND_ERROR).await?;

    shop.mend_refunds();
    let ask_to_redrive = async || {
        page.tab_to("redrive").await?;
        page.browser.press(ENTER).await?;
        page.wait_text("estimate", "3").await
    };
    ask_to_redrive().await?;
    page.browser.press(ESCAPE).await?;
    page.wait_count("dialog", 0).await?;
    ask_to_redrive().await?;
    ensure_eq!(shop.refunds.count(), 6, "attempts before the redrive is confirmed");
    page.tab_to("confirm").await?;
    page.browser.press(ENTER).await?;
    // Each event's attempt, its retry, and the redrive.
    shop.refunds.expect_exactly(&CANCELLED.repeat(3)).await?;
    page.wait_count("letters-empty", 1).await?;
    page.wait_count("letter", 0).await?;
    shop.services.expect_exactly(&["paid-4", "paid-5"]).await
}

async fn a_filter_is_tried_on_recent_events(page: &Page, node: &Node) -> Result<()> {
    page.open(node, "filter/shop/orders").await?;
    page.fill("filter-input", "type = = 1").await?;
    page.click("try").await?;
    page.wait_text("problem", "cesql").await?;
    page.fill("filter-input", "type = 'order.paid'").await?;
    page.click("try").await?;
    page.wait_text("trial-summary", "2 of 5").await?;
    page.wait_count("problem", 0).await?;
    let mut verdicts =
        page.each("event", "`${it.dataset.matched} ${it.textContent.includes('paid-')}`").await?;
    verdicts.sort();
    ensure_eq!(verdicts, [&["false false"; 3][..], &["true true"; 2]].concat());
    Ok(())
}

async fn the_tail_shows_events_as_they_come(page: &Page, node: &Node, shop: &Shop) -> Result<()> {
    page.open(node, "tail/shop/orders").await?;
    page.wait_text("tail-status", "Live").await?;
    shop.send_orders(&[("page.viewed", 6)]).await?;
    page.wait_text("event", "page.viewed-6").await?;

    page.fill("filter-input", "type = 'cart.left'").await?;
    page.click("tail-start").await?;
    page.wait_count("event", 0).await?;
    page.wait_text("tail-status", "Live").await?;
    shop.send_orders(&[("page.viewed", 7), ("cart.left", 8)]).await?;
    page.wait_each("event", "it.textContent.includes('cart.left-8')", &["true"]).await
}

async fn a_trigger_is_replayed_paused_and_resumed(
    page: &Page,
    node: &Node,
    shop: &Shop,
) -> Result<()> {
    page.open(node, "triggers/shop/shipping").await?;
    page.click("replay").await?;
    page.click("confirm").await?;
    shop.services.expect_exactly(&["paid-4", "paid-5"].repeat(2)).await?;

    let shipping = Resource::trigger("shop", "shipping", "orders", "");
    for (from, to) in [("Pause", "Resume"), ("Resume", "Pause")] {
        page.wait_text("pause", from).await?;
        page.click("pause").await?;
        page.wait_text("pause", to).await?;
        let stored = node.target().get(&shipping).await?;
        let is_paused = stored["metadata"]["annotations"]["switchyard.dev/paused"] == "true";
        ensure_eq!(is_paused, from == "Pause", "paused, after {from}");
    }
    Ok(())
}

async fn a_protected_port_asks_for_a_token(page: &Page, site: &Installation) -> Result<()> {
    site.write("tokens", "stock-reader,reader,1,\"switchyard:read:warehouse\"\n")?;
    let node = site.start(&["--token-file", "tokens", "--admin-authentication"]).await?;
    page.open(&node, "").await?;
    page.wait_count("token-dialog", 1).await?;
    page.browser.press(&["guess", ENTER].concat()).await?;
    page.wait_text("token-error", "refused").await?;
    looks::look_at(page, "sign-in").await?;
    page.browser.press(&["stock-reader", ENTER].concat()).await?;
    let namespaces = "it.dataset.name.split('/')[0]";
    page.wait_each("trigger", namespaces, &["warehouse"; 3]).await?;
    page.browser.reload().await?;
    page.wait_each("trigger", namespaces, &["warehouse"; 3]).await?;
    let lasting = page.value("location.href + document.cookie + JSON.stringify(localStorage)");
    ensure!(!lasting.await?.to_string().contains("stock-reader"), "the token outlasts the tab");

    page.open(&node, "triggers/shop/refunds").await?;
    page.wait_text("problem", "may not").await?;
    page.click("sign-out").await?;
    page.wait_count("token-dialog", 1).await
}
