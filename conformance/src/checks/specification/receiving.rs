//! The Broker as the recipient of events.

use anyhow::{Context as _, Result, ensure};
use http::Method;
use serde_json::json;

use super::arrival;
use crate::{Client, Context, Event, Message, NotApplicable, ensure_eq, envelope, noise};

require! {
    Specification;
    DataPlane "Background" {
        Should an_unknown_upgrade_is_ignored:
            "An offer to switch to an unknown protocol does not stop an event.",
    }
    DataPlane "Minimum supported protocol" {
        Must a_binary_event_keeps_its_attributes:
            "An event in binary mode is accepted and routed with all its attributes.",
        Must a_structured_event_keeps_its_attributes:
            "An event in structured mode is accepted and routed with all its attributes.",
        Must an_event_needs_only_the_required_attributes:
            "An event with no data and no optional attribute is accepted and routed.",
    }
    DataPlane "HTTP Verbs" {
        Must options_lists_post: "If OPTIONS is served, its Allow header includes POST.",
    }
    DataPlane "Event Acknowledgement and Delivery Retry" {
        Should acceptance_is_200_or_202: "The Broker uses none of the reserved success codes.",
        Must an_invalid_event_gets_400: "What is no valid event is refused and not routed.",
        Must a_repeated_event_is_accepted: "Sending an event again is no error.",
        Must only_source_and_id_together_make_a_duplicate:
            "Events that share just an id, or just a source, are all delivered.",
    }
    CloudEvents "Size Limits" {
        Must events_of_64_kib_are_forwarded: "An event of up to 64 KiB gets through.",
    }
}

const ATTRIBUTES: [(&str, &str); 5] = [
    ("source", "https://source.example/a?b=c"),
    ("type", "com.example.Thing"),
    ("subject", "things/1"),
    ("dataschema", "https://schema.example/thing"),
    ("custom1", "Value"),
];
const TIME: &str = "2024-02-29T12:30:45.5Z";

async fn expect_attributes_kept(cx: &Context, event: Message) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    inlet.send(event).await?;
    let got = arrival(&subscriber, "a").await?;
    for (name, value) in ATTRIBUTES.into_iter().chain([("specversion", "1.0")]) {
        ensure_eq!(got.attribute(name), Some(value), "the attribute {name}");
    }
    // One instant has many spellings.
    let time = got.attribute("time").context("the attribute time is gone")?;
    ensure_eq!(time.parse::<jiff::Timestamp>()?, TIME.parse()?, "the attribute time");
    ensure_eq!(got.json(), json!({ "id": "a" }));
    Ok(())
}

async fn an_unknown_upgrade_is_ignored(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let offer = Message::event("a").with_header("upgrade", "unknown/9");
    inlet.send(offer.with_header("connection", "upgrade")).await?;
    subscriber.wait_ids(&["a"]).await
}

async fn a_binary_event_keeps_its_attributes(cx: &Context) -> Result<()> {
    let event = Message::event("a").with("time", TIME);
    expect_attributes_kept(cx, ATTRIBUTES.iter().fold(event, |e, (k, v)| e.with(k, v))).await
}

async fn a_structured_event_keeps_its_attributes(cx: &Context) -> Result<()> {
    let mut event = envelope("a", json!({ "time": TIME, "data": { "id": "a" } }));
    for (name, value) in ATTRIBUTES {
        event[name] = json!(value);
    }
    expect_attributes_kept(cx, Message::structured(&event)).await
}

async fn an_event_needs_only_the_required_attributes(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let required = |id| [("specversion", "1.0"), ("id", id), ("source", "/a"), ("type", "b")];
    let binary = required("binary").iter().fold(Message::default(), |e, (k, v)| e.with(k, v));
    let structured = Message::structured(&required("structured").into_iter().collect());
    inlet.send_all([binary, structured]).await?;
    for id in ["binary", "structured"] {
        ensure_eq!(arrival(&subscriber, id).await?.data, "", "the data of {id}");
    }
    Ok(())
}

async fn options_lists_post(cx: &Context) -> Result<()> {
    let inlet = cx.open(&cx.broker()).await?;
    let answer = Client::http1().request(Method::OPTIONS, &inlet.url, Message::default()).await?;
    if answer.status >= 400 {
        return Err(NotApplicable("the Broker does not serve OPTIONS").into());
    }
    let allowed = answer.headers.get_all("allow").iter().filter_map(|value| value.to_str().ok());
    let has_post = allowed.flat_map(|list| list.split(',')).any(|method| method.trim() == "POST");
    ensure!(has_post, "POST is not allowed by {:?}", answer.headers);
    Ok(())
}

async fn acceptance_is_200_or_202(cx: &Context) -> Result<()> {
    let status = cx.open(&cx.broker()).await?.post(Message::event("a")).await?.status;
    ensure!(matches!(status, 200 | 202), "a valid event got {status}");
    Ok(())
}

async fn an_invalid_event_gets_400(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    for name in ["id", "source", "type", "specversion"] {
        let mut members = envelope("structured", json!({}));
        members.as_object_mut().context("an envelope")?.remove(name);
        for event in [Message::event("binary").without(name), Message::structured(&members)] {
            inlet.post(event).await?.expect_status(400).with_context(|| format!("no {name}"))?;
        }
    }
    let truncated = Message::default().with_body("application/cloudevents+json", "{\"id\":");
    inlet.post(truncated).await?.expect_status(400).context("truncated JSON")?;
    cx.expect_only(&inlet, &subscriber, &[]).await
}

async fn a_repeated_event_is_accepted(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    inlet.send(Message::event("a")).await?;
    subscriber.wait_for("a").await?;
    inlet.send(Message::event("a")).await
}

async fn only_source_and_id_together_make_a_duplicate(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let sent = ["a from /one", "a from /two", "b from /one"];
    for (id, source) in sent.iter().filter_map(|pair| pair.split_once(" from ")) {
        inlet.send(Message::event(id).with("source", source)).await?;
    }
    let mut got = Vec::new();
    for request in subscriber.wait_count(sent.len()).await? {
        let event = Event::read(&request)?;
        got.push(format!("{} from {}", request.id, event.attribute("source").unwrap_or_default()));
    }
    got.sort();
    ensure_eq!(got, sent);
    Ok(())
}

async fn events_of_64_kib_are_forwarded(cx: &Context) -> Result<()> {
    /// The limit is on the whole event.
    const ROOM_FOR_ATTRIBUTES: usize = 512;
    let (inlet, subscriber) = cx.pipe().await?;
    let data = noise(64 * 1024 - ROOM_FOR_ATTRIBUTES);
    inlet.send(Message::event("a").with_body("application/octet-stream", data.clone())).await?;
    ensure!(arrival(&subscriber, "a").await?.data == data, "the data changed");
    Ok(())
}
