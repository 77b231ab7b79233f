//! Events in a subscriber's response, and the limit on chains of them.

use anyhow::{Result, ensure};
use serde_json::json;

use super::retry_then_sink;
use crate::{Context, Message, Reply, Subscriber, ensure_eq, envelope};

register! {
    Conventions: [
        a_reply_chain_holds_255_events,
        a_senders_hop_count_is_obeyed,
        a_reply_keeps_its_knative_headers,
    ],
    Extensions: [
        a_reply_batch_is_routed_singly,
        a_plain_200_body_is_one_successful_delivery,
        a_malformed_reply_is_a_visible_failure,
        a_compressed_reply_is_a_visible_failure,
        max_hops_ends_a_chain_in_the_store,
        the_hop_limit_holds_across_brokers,
        triggers_that_never_reply_do_not_shorten_a_chain,
        only_a_200_carries_a_reply,
    ],
}

const MAX_HOPS: &str = "switchyard.dev/max-hops";

/// Answers the event `ask` with `reply`, and accepts the rest.
fn replying(reply: Reply) -> Result<Subscriber> {
    Subscriber::start(move |got| if got.id == "ask" { reply.clone() } else { Reply::accept() })
}

/// Answers every event with a new one.
fn echoing() -> Result<Subscriber> {
    Subscriber::start(|got| {
        let next = got.id.parse().map_or(0, |hop: u32| hop + 1);
        Reply::new(200, Message::event(&next.to_string()))
    })
}

/// Answers with each status in turn, always with an event. Only that of the 200 may be routed.
pub(super) async fn expect_reply_only_in_200(cx: &Context, statuses: &[&str]) -> Result<()> {
    let replier = Subscriber::start(|got| match got.id.parse() {
        Ok(status) => Reply::new(status, Message::event(&format!("in-{status}"))),
        Err(_) => Reply::accept(),
    })?;
    let inlet = cx.route(&replier).await?;
    for id in statuses {
        inlet.send(Message::event(id)).await?;
        replier.wait_for(id).await?;
    }
    cx.expect_only(&inlet, &replier, &[statuses, &["in-200"]].concat()).await
}

async fn only_a_200_carries_a_reply(cx: &Context) -> Result<()> {
    expect_reply_only_in_200(cx, &["202", "201", "200"]).await
}

async fn a_reply_chain_holds_255_events(cx: &Context) -> Result<()> {
    let (replier, sink) = (echoing()?, Subscriber::accepting()?);
    let inlet = cx.route_with(&replier.url, retry_then_sink(2, &sink)).await?;
    inlet.send(Message::event("1")).await?;
    // Each hop is a round trip through storage, so the chain gets its patience in parts.
    for hop in ["64", "128", "192"] {
        replier.wait_for(hop).await?;
    }
    sink.wait_count(1).await?;
    ensure_eq!(replier.count(), 255);
    Ok(())
}

async fn a_senders_hop_count_is_obeyed(cx: &Context) -> Result<()> {
    let (replier, sink) = (echoing()?, Subscriber::accepting()?);
    let inlet = cx.route_with(&replier.url, retry_then_sink(2, &sink)).await?;
    inlet.post(Message::event("spent").with("knativebrokerttl", "1")).await?.expect_status(400)?;
    inlet.send(Message::event("1").with("knativebrokerttl", "4")).await?;
    sink.wait_count(1).await?;
    replier.expect_exactly(&["1", "2", "3"]).await
}

async fn a_reply_keeps_its_knative_headers(cx: &Context) -> Result<()> {
    let answer = Message::event("answer").with_header("knative-a", "1").with_header("x-other", "2");
    let replier = replying(Reply::new(200, answer))?;
    cx.route(&replier).await?.send(Message::event("ask")).await?;
    let got = replier.wait_for("answer").await?;
    ensure_eq!((got.header("knative-a"), got.header("x-other")), (Some("1"), None));
    Ok(())
}

async fn a_reply_batch_is_routed_singly(cx: &Context) -> Result<()> {
    let batch = Message::batch(&["one", "two"].map(|id| envelope(id, json!({}))));
    let replier = replying(Reply::new(200, batch))?;
    let inlet = cx.route(&replier).await?;
    inlet.send(Message::event("ask")).await?;
    cx.expect_only(&inlet, &replier, &["ask", "one", "two"]).await
}

async fn a_plain_200_body_is_one_successful_delivery(cx: &Context) -> Result<()> {
    let replier = replying(Reply::new(200, Message::default().with_body("text/plain", "OK")))?;
    let inlet = cx.route(&replier).await?;
    inlet.send(Message::event("ask")).await?;
    cx.wait_counter("switchyard_deliveries_total", &[("outcome", "delivered")], 1).await?;
    cx.wait_counter("switchyard_replies_total", &[("outcome", "not_an_event")], 1).await?;
    cx.expect_only(&inlet, &replier, &["ask"]).await
}

async fn a_malformed_reply_is_a_visible_failure(cx: &Context) -> Result<()> {
    let replier = replying(Reply::new(200, Message::event("answer").without("id")))?;
    let delivery = json!({ "retry": 1, "backoffDelay": "PT0.01S" });
    cx.route_with(&replier.url, delivery).await?.send(Message::event("ask")).await?;
    let letter = cx.dead_letters("main", 1).await?.remove(0);
    let reason = letter["reason"].as_str().unwrap_or_default();
    let mut words = reason.split(|c: char| !c.is_alphanumeric());
    ensure!(words.any(|word| word == "id"), "the reason does not name the attribute: {letter}");
    ensure_eq!(letter["status"], 502);
    cx.wait_counter("switchyard_replies_total", &[("outcome", "malformed")], 2).await?;
    replier.expect_exactly(&["ask", "ask"]).await
}

async fn a_compressed_reply_is_a_visible_failure(cx: &Context) -> Result<()> {
    let packed = Message::event("answer").with_header("content-encoding", "gzip");
    let replier = replying(Reply::new(200, packed))?;
    cx.route_with(&replier.url, json!({ "retry": 0 })).await?.send(Message::event("ask")).await?;
    let letter = cx.dead_letters("main", 1).await?.remove(0);
    ensure!(letter["reason"].as_str().is_some_and(|reason| reason.contains("gzip")), "{letter}");
    replier.expect_exactly(&["ask"]).await
}

async fn max_hops_ends_a_chain_in_the_store(cx: &Context) -> Result<()> {
    let replier = echoing()?;
    let inlet = cx.open(&cx.broker().annotate(MAX_HOPS, "3")).await?;
    cx.ready(&cx.trigger("main", &replier.url)).await?;
    inlet.send(Message::event("1")).await?;
    let letter = cx.dead_letters("main", 1).await?.remove(0);
    ensure!(letter["reason"].as_str().is_some_and(|reason| reason.contains("hop")), "{letter}");
    replier.expect_exactly(&["1", "2", "3"]).await
}

async fn the_hop_limit_holds_across_brokers(cx: &Context) -> Result<()> {
    let (watcher, sink) = (Subscriber::accepting()?, Subscriber::accepting()?);
    let [left, right] = ["left", "right"].map(|name| cx.named_broker(name).annotate(MAX_HOPS, "6"));
    let inlet = cx.open(&left).await?;
    cx.open(&right).await?;
    for (from, to) in [(&left, &right), (&right, &left)] {
        let on = |name: String, url| cx.trigger(&name, url).spec("broker", json!(from.name()));
        let forward = on(format!("to-{}", to.name()), "")
            .spec("subscriber", json!({ "ref": to.reference() }))
            .delivery(retry_then_sink(0, &sink));
        cx.ready(&forward).await?;
        cx.ready(&on(format!("watch-{}", from.name()), &watcher.url)).await?;
    }
    inlet.send(Message::event("a")).await?;
    sink.expect_exactly(&["a"]).await?;
    watcher.expect_exactly(&["a"; 6]).await
}

async fn triggers_that_never_reply_do_not_shorten_a_chain(cx: &Context) -> Result<()> {
    const LENGTH: u32 = 100;
    let replier = Subscriber::start(|got| match got.id.parse::<u32>() {
        Ok(hop @ ..LENGTH) => Reply::new(200, Message::event(&(hop + 1).to_string())),
        _ => Reply::accept(),
    })?;
    let (silent, chatty) = (
        Subscriber::accepting()?,
        Subscriber::start(|_| Reply::new(200, Message::default().with_body("text/plain", "OK")))?,
    );
    let inlet = cx.route(&replier).await?;
    cx.ready(&cx.trigger("silent", &silent.url)).await?;
    cx.ready(&cx.trigger("chatty", &chatty.url)).await?;
    inlet.send(Message::event("1")).await?;
    let chain: Vec<_> = (1..=LENGTH).map(|hop| hop.to_string()).collect();
    replier.wait_drained(&chain).await?;
    for subscriber in [replier, silent, chatty] {
        subscriber.expect_exactly(&chain).await?;
    }
    Ok(())
}
