//! `spec.filter.attributes`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Context, Message, Subscriber, envelope};

register! {
    Specification: [
        every_filter_attribute_must_be_equal,
        an_empty_filter_value_means_present,
        every_matching_trigger_is_its_own_delivery,
    ],
    Conventions: [filters_compare_canonical_strings, schemaurl_is_another_name_for_dataschema],
}

/// Sends the misses and then the matches, which so act as sentinels.
async fn expect_filter(
    cx: &Context,
    attributes: Value,
    misses: Vec<Message>,
    matches: Vec<Message>,
) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let inlet = cx.open_with(&cx.trigger("main", &subscriber.url).filter(attributes)).await?;
    let ids: Vec<_> = matches.iter().map(Message::id).collect();
    inlet.send_all(misses).await?;
    inlet.send_all(matches).await?;
    subscriber.expect_exactly(&ids).await
}

async fn every_filter_attribute_must_be_equal(cx: &Context) -> Result<()> {
    let event = |id, kind, region| Message::event(id).with("type", kind).with("region", region);
    let misses = vec![
        event("other-type", "refund", "eu"),
        event("other-region", "order", "us"),
        event("other-case", "Order", "eu"),
        event("longer", "order.created", "eu"),
        event("absent", "order", "eu").without("region"),
    ];
    let matches = vec![event("equal", "order", "eu"), event("more", "order", "eu").with("x", "y")];
    expect_filter(cx, json!({ "type": "order", "region": "eu" }), misses, matches).await
}

async fn an_empty_filter_value_means_present(cx: &Context) -> Result<()> {
    let matches = vec![
        Message::event("set").with("region", "eu"),
        Message::structured(&envelope("empty", json!({ "region": "" }))),
    ];
    expect_filter(cx, json!({ "region": "" }), vec![Message::event("absent")], matches).await
}

async fn every_matching_trigger_is_its_own_delivery(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    cx.ready(&cx.trigger("same-url", &subscriber.url).filter(json!({ "id": "twice" }))).await?;
    inlet.send_all([Message::event("once"), Message::event("twice")]).await?;
    cx.expect_only(&inlet, &subscriber, &["once", "twice", "twice"]).await
}

async fn filters_compare_canonical_strings(cx: &Context) -> Result<()> {
    let event = |id, count: i32| {
        let members = json!({ "count": count, "flag": true, "datacontenttype": "text/plain" });
        Message::structured(&envelope(id, members))
    };
    let binary = Message::event("binary").with("count", "42").with("flag", "true");
    let filter = json!({ "count": "42", "flag": "true", "datacontenttype": "text/plain" });
    let matches = vec![event("typed", 42), binary.with_body("text/plain", "hi")];
    expect_filter(cx, filter, vec![event("other", 43)], matches).await
}

async fn schemaurl_is_another_name_for_dataschema(cx: &Context) -> Result<()> {
    let schema = "https://schema.example/a";
    let matches = vec![
        Message::event("new").with("dataschema", schema),
        Message::event("old").with("specversion", "0.3").with("schemaurl", schema),
    ];
    expect_filter(cx, json!({ "schemaurl": schema }), vec![Message::event("none")], matches).await
}
