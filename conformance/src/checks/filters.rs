//! `spec.filter.attributes`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Context, Message, Subscriber, envelope};

register! {
    Conventions: [filters_compare_canonical_strings, schemaurl_is_another_name_for_dataschema],
}

/// Sends the misses and then the matches, which so act as sentinels.
pub(super) async fn expect_filter(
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
