//! Which Triggers get an event, and what becomes of their replies.

use anyhow::{Result, ensure};
use serde_json::json;

use super::arrival;
use crate::checks::filters::expect_filter;
use crate::{
    Context, Message, Reply, Subscriber, ensure_eq, envelope, eventually, noise, numbered,
};

require! {
    Specification;
    ControlPlane "Content Based Routing" {
        Must an_accepted_event_is_kept_until_it_can_be_delivered:
            "The Broker can still retry an event after it has acknowledged it.",
        Must every_trigger_gets_each_event_once:
            "Each Ready Trigger is evaluated once per event, and one without a filter takes all.",
        Must every_matching_trigger_is_its_own_delivery:
            "Two Triggers with one subscriber make two deliveries.",
        Must event_data_is_not_modified: "The data arrives as it was sent.",
        Must a_reply_meets_every_trigger_including_its_own:
            "A reply is routed like any event, also to the Trigger that caused it.",
    }
    ControlPlane "TriggerFilter" {
        Must every_filter_attribute_must_match:
            "An event passes only if it matches all keys, extensions included.",
        Must filter_values_match_exactly: "Values are compared whole and with their case.",
        Must a_filtered_attribute_must_be_present:
            "An event that lacks a key's attribute does not pass, even if the value is empty.",
        Must an_empty_filter_value_matches_any_value:
            "An empty value accepts whatever the attribute holds.",
    }
}

fn from(id: &str, region: &str) -> Message {
    Message::event(id).with("region", region)
}

async fn an_accepted_event_is_kept_until_it_can_be_delivered(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::answering(&[503])?;
    let delivery = json!({ "retry": 100, "backoffPolicy": "linear", "backoffDelay": "PT0.2S" });
    cx.route_with(&subscriber.url, delivery).await?.send(Message::event("a")).await?;
    let before = subscriber.count();
    eventually("an attempt after the acknowledgement", async || {
        ensure!(subscriber.count() > before, "there were only {before} before it");
        Ok(())
    })
    .await
}

async fn every_trigger_gets_each_event_once(cx: &Context) -> Result<()> {
    let ((inlet, first), second) = (cx.pipe().await?, Subscriber::accepting()?);
    cx.ready(&cx.trigger("second", &second.url).filter(json!({}))).await?;
    let mut ids = numbered("e", 20);
    inlet.send_ids(&ids).await?;
    first.wait_ids(&ids).await?;
    second.wait_ids(&ids).await?;
    inlet.send(Message::event("sentinel")).await?;
    ids.push("sentinel".to_owned());
    first.expect_exactly(&ids).await?;
    second.expect_exactly(&ids).await
}

async fn every_matching_trigger_is_its_own_delivery(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    cx.ready(&cx.trigger("same-url", &subscriber.url).filter(json!({ "id": "twice" }))).await?;
    inlet.send_all([Message::event("once"), Message::event("twice")]).await?;
    cx.expect_only(&inlet, &subscriber, &["once", "twice", "twice"]).await
}

async fn event_data_is_not_modified(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    for (id, content_type, data) in [
        ("bytes", "application/octet-stream", noise(1000)),
        ("text", "text/plain", " two\r\nlines, 5€ \n".into()),
    ] {
        inlet.send(Message::event(id).with_body(content_type, data.clone())).await?;
        ensure!(arrival(&subscriber, id).await?.data == data, "the data of {id} changed");
    }
    Ok(())
}

async fn a_reply_meets_every_trigger_including_its_own(cx: &Context) -> Result<()> {
    let answer = Message::event("answer").with("type", "answer").with_body("text/plain", "42");
    let replier = Subscriber::start(move |got| match got.id.as_str() {
        "ask" => Reply::new(200, answer.clone()),
        _ => Reply::accept(),
    })?;
    let (inlet, listener) = (cx.route(&replier).await?, Subscriber::accepting()?);
    cx.ready(&cx.trigger("answers", &listener.url).filter(json!({ "type": "answer" }))).await?;
    inlet.send(Message::event("ask")).await?;
    ensure_eq!(arrival(&listener, "answer").await?.data, "42");
    cx.expect_only(&inlet, &replier, &["ask", "answer"]).await?;
    listener.expect_exactly(&["answer"]).await
}

async fn every_filter_attribute_must_match(cx: &Context) -> Result<()> {
    let event = |id, kind, region| from(id, region).with("type", kind);
    let misses = vec![event("other-type", "refund", "eu"), event("other-region", "order", "us")];
    let matches = vec![event("equal", "order", "eu"), event("more", "order", "eu").with("x", "y")];
    expect_filter(cx, json!({ "type": "order", "region": "eu" }), misses, matches).await
}

async fn filter_values_match_exactly(cx: &Context) -> Result<()> {
    let misses = vec![from("case", "West"), from("longer", "western"), from("shorter", "wes")];
    expect_filter(cx, json!({ "region": "west" }), misses, vec![from("equal", "west")]).await
}

async fn a_filtered_attribute_must_be_present(cx: &Context) -> Result<()> {
    let misses = vec![from("no-zone", "eu"), Message::event("no-region").with("zone", "a")];
    let matches = vec![from("both", "eu").with("zone", "a")];
    expect_filter(cx, json!({ "region": "eu", "zone": "" }), misses, matches).await
}

async fn an_empty_filter_value_matches_any_value(cx: &Context) -> Result<()> {
    let empty = Message::structured(&envelope("empty", json!({ "region": "" })));
    let matches = vec![from("eu", "eu"), from("us", "us"), empty];
    expect_filter(cx, json!({ "region": "" }), vec![], matches).await
}
