//! Percent-encoding of header values. It is a profile of its own because the Go and Java SDKs do
//! not do it, so a Broker has to choose between them and the binding.

use anyhow::Result;
use serde_json::json;

use crate::checks::filters::expect_filter;
use crate::{Context, Event, Message, NotApplicable, ensure_eq, envelope};

require! {
    HeaderEncoding;
    HttpBinding "3.1.3.2" {
        Must space_quote_and_percent_are_encoded:
            "A space, a double quote and a percent sign are sent percent-encoded.",
        Should encoding_is_upper_case_and_done_once:
            "Encoded bytes use upper-case digits, with no quoting on top.",
        Must quoted_values_are_unquoted:
            "Double quotes and backslash escapes are undone on receipt.",
        Must values_are_decoded_exactly_once: "One round of percent-decoding is done on receipt.",
        Must lower_case_and_needless_encoding_are_accepted:
            "Decoding takes lower-case digits, and characters that needed no encoding.",
        Must encoded_bytes_that_are_not_utf8_are_refused:
            "A value that decodes to invalid UTF-8 makes the event invalid.",
    }
}

/// The header in which this subject is delivered.
async fn header_for(cx: &Context, subject: &str) -> Result<String> {
    let (inlet, subscriber) = cx.pipe().await?;
    inlet.send(Message::structured(&envelope("a", json!({ "subject": subject })))).await?;
    let got = subscriber.wait_for("a").await?;
    if Event::is_structured(&got) {
        return Err(NotApplicable("the Broker delivers in structured mode").into());
    }
    Ok(got.attribute("subject").unwrap_or_default().to_owned())
}

/// A filter shows how a header was read, whatever is done to it on the way out.
async fn expect_read_as(cx: &Context, header: &str, value: &str) -> Result<()> {
    let event = Message::event("a").with("subject", header);
    expect_filter(cx, json!({ "subject": value }), vec![], vec![event]).await
}

async fn space_quote_and_percent_are_encoded(cx: &Context) -> Result<()> {
    ensure_eq!(header_for(cx, "a \"b\" 5%").await?, "a%20%22b%22%205%25");
    Ok(())
}

async fn encoding_is_upper_case_and_done_once(cx: &Context) -> Result<()> {
    ensure_eq!(header_for(cx, "café").await?, "caf%C3%A9");
    Ok(())
}

async fn quoted_values_are_unquoted(cx: &Context) -> Result<()> {
    expect_read_as(cx, r#""a \"b\"""#, r#"a "b""#).await
}

async fn values_are_decoded_exactly_once(cx: &Context) -> Result<()> {
    expect_read_as(cx, "a%20%2541", "a %41").await
}

async fn lower_case_and_needless_encoding_are_accepted(cx: &Context) -> Result<()> {
    expect_read_as(cx, "%63af%c3%a9", "café").await
}

async fn encoded_bytes_that_are_not_utf8_are_refused(cx: &Context) -> Result<()> {
    let inlet = cx.open(&cx.broker()).await?;
    for header in ["%C0%A0", "%FF"] {
        inlet.post(Message::event("a").with("subject", header)).await?.expect_status(400)?;
    }
    Ok(())
}
