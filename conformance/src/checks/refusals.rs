//! What ingress turns away, and how it says so.

use anyhow::{Context as _, Result, ensure};
use http::Method;
use serde_json::json;

use crate::{Client, Context, Message, envelope, noise};

register! {
    Conventions: [an_unknown_broker_gets_404, other_methods_get_405],
    Extensions: [
        an_invalid_binary_event_is_refused_by_attribute,
        an_invalid_structured_event_is_refused_by_attribute,
        one_invalid_member_refuses_a_whole_batch,
        an_oversized_event_gets_413,
    ],
}

const REQUIRED: [&str; 4] = ["id", "source", "type", "specversion"];

async fn an_unknown_broker_gets_404(cx: &Context) -> Result<()> {
    let (origin, namespace) = (cx.open(&cx.broker()).await?.origin(), &cx.namespace);
    for path in [
        String::new(),
        namespace.clone(),
        format!("{namespace}/absent"),
        format!("{namespace}-absent/default"),
        format!("{namespace}/default/more"),
    ] {
        let answer = Client::http1().post(&format!("{origin}/{path}"), Message::event("a")).await?;
        answer.expect_status(404).context(path)?;
    }
    Ok(())
}

async fn other_methods_get_405(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    for method in [Method::GET, Method::PUT, Method::PATCH, Method::DELETE] {
        let answer =
            Client::http1().request(method.clone(), &inlet.url, Message::event("a")).await?;
        answer.expect_status(405).context(method)?;
    }
    cx.expect_only(&inlet, &subscriber, &[]).await
}

async fn an_invalid_binary_event_is_refused_by_attribute(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    for name in REQUIRED {
        inlet.post(Message::event("a").without(name)).await?.expect_refusal(400, name)?;
    }
    for (name, value) in [
        ("id", ""),
        ("specversion", "2.0"),
        ("time", "yesterday"),
        ("source", "100%"),
        ("datacontenttype", "text/plain"),
        ("bad_name", "x"),
    ] {
        inlet.post(Message::event("a").with(name, value)).await?.expect_refusal(400, name)?;
    }
    cx.expect_only(&inlet, &subscriber, &[]).await
}

async fn an_invalid_structured_event_is_refused_by_attribute(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    for (name, members) in [
        ("id", json!({ "id": 7 })),
        ("type", json!({ "type": null })),
        ("source", json!({ "source": "" })),
        ("time", json!({ "time": "2024-13-01T00:00:00Z" })),
        ("datacontenttype", json!({ "datacontenttype": "a/b\r\nc: d" })),
        ("ratio", json!({ "ratio": 1.5 })),
        ("huge", json!({ "huge": 1_u64 << 40 })),
        ("nested", json!({ "nested": { "a": 1 } })),
        ("bad-name", json!({ "bad-name": "x" })),
        ("data_base64", json!({ "data": 1, "data_base64": "AA==" })),
        ("data_base64", json!({ "data_base64": "!" })),
    ] {
        inlet
            .post(Message::structured(&envelope("a", members)))
            .await?
            .expect_refusal(400, name)?;
    }
    let truncated = Message::default().with_body("application/cloudevents+json", "{\"id\":");
    inlet.post(truncated).await?.expect_refusal(400, "JSON")?;
    cx.expect_only(&inlet, &subscriber, &[]).await
}

async fn one_invalid_member_refuses_a_whole_batch(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let mut members = ["a", "b", "c", "d"].map(|id| envelope(id, json!({})));
    members[2]["source"] = json!(null);
    let text = inlet.post(Message::batch(&members)).await?.expect_status(400)?.text();
    ensure!(text.contains('2') && text.contains("source"), "no index or attribute in {text:?}");
    cx.expect_only(&inlet, &subscriber, &[]).await
}

async fn an_oversized_event_gets_413(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let event = Message::event("a").with_body("application/octet-stream", noise(3 << 20));
    inlet.post(event).await?.expect_refusal(413, "bytes")?;
    cx.expect_only(&inlet, &subscriber, &[]).await
}
