//! Where a Trigger starts, and holding it where it is.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use crate::{Board, Context, Message, Need, Subscriber, ensure_eq, numbered};

register! {
    Extensions: [
        a_trigger_starts_at_the_latest_the_earliest_or_a_time,
        editing_a_trigger_does_not_take_it_back_to_its_start,
        a_paused_trigger_keeps_its_backlog,
        a_paused_trigger_still_claims_from_a_fallback,
    ],
}

/// Enough to tell two records apart by their times.
const MOMENT: Duration = Duration::from_millis(20);

async fn a_trigger_starts_at_the_latest_the_earliest_or_a_time(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let ids = |names: &str| names.split(' ').map(String::from).collect::<Vec<_>>();
    board.inlet.send_ids(&ids("a b c d")).await?;
    sleep(MOMENT).await;
    let between = Timestamp::now().to_string();
    sleep(MOMENT).await;
    board.inlet.send_ids(&ids("e f g h")).await?;

    let starts = [
        ("latest", "latest"),
        ("earliest", "earliest"),
        ("between", &between),
        ("long-ago", "2001-01-01T00:00:00+02:00"),
    ];
    board.add(&starts.map(|(name, start)| board.trigger(name).option("start", start))).await?;
    board.inlet.send(Message::event("i")).await?;
    let all = "a b c d e f g h i";
    board
        .expect(&[("latest", "i"), ("earliest", all), ("between", "e f g h i"), ("long-ago", all)])
        .await
}

async fn editing_a_trigger_does_not_take_it_back_to_its_start(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    board.inlet.send(Message::event("old")).await?;
    let trigger = board.trigger("main").option("start", "earliest");
    cx.ready(&trigger).await?;
    board.expect(&[("main", "old")]).await?;
    cx.ready(&trigger.filter(json!({ "source": "/conformance" }))).await?;
    board.inlet.send(Message::event("new")).await?;
    board.expect(&[("main", "old new")]).await
}

async fn a_paused_trigger_keeps_its_backlog(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let trigger = cx.trigger("main", &subscriber.url).option("paused", "true");
    let (inlet, ids) = (cx.open_with(&trigger).await?, numbered("e", 300));
    inlet.send_burst(&ids, &json!({})).await?;
    let shows_backlog = cx.target.offers(Need::OwnSchema).is_ok();
    if shows_backlog {
        let held = json!({ "state": "Paused", "backlog": 300 });
        let status = &cx.target.wait_delivery(&trigger, held).await?["status"];
        ensure!(status["delivery"]["oldestUnsettledTime"].is_string(), "no age in {status}");
    } else {
        cx.target.wait_condition(&trigger, "Delivering", "False").await?;
    }
    ensure_eq!(subscriber.count(), 0);

    cx.ready(&trigger.clone().option("paused", "false")).await?;
    if shows_backlog {
        cx.target.wait_delivery(&trigger, json!({ "state": "Flowing", "backlog": 0 })).await?;
    }
    subscriber.expect_exactly(&ids).await
}

async fn a_paused_trigger_still_claims_from_a_fallback(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let held = board.trigger("held").filter(json!({ "id": "a" })).option("paused", "true");
    board.add(&[held.clone(), board.trigger("rest").option("fallback", "true")]).await?;
    for id in ["a", "b"] {
        board.inlet.send(Message::event(id)).await?;
    }
    board.expect(&[("rest", "b")]).await?;
    cx.ready(&held.option("paused", "false")).await?;
    board.expect(&[("held", "a"), ("rest", "b")]).await
}
