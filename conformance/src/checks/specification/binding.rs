//! How events map to HTTP messages and to JSON.

use anyhow::{Context as _, Result, ensure};
use http::Uri;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::arrival;
use crate::{Context, Event, Message, ensure_eq, envelope, numbered, patience};

require! {
    Specification;
    HttpBinding "3" {
        Must the_content_type_selects_the_mode:
            "The CloudEvents media type means structured mode, in any case and beside ce- headers.",
        Must batches_are_not_sent_unasked: "Each delivery holds one event.",
    }
    HttpBinding "3.1.1" {
        Must content_type_carries_datacontenttype:
            "In binary mode datacontenttype is Content-Type, and never a ce- header.",
    }
    HttpBinding "3.1.3" {
        Must every_attribute_reaches_the_message:
            "Each extension has its own ce- header, or its own member in a structured body.",
        Must header_names_ignore_case: "A ce- header is understood however it is capitalised.",
        Must headers_hold_only_printable_ascii:
            "Other characters in an attribute are percent-encoded as whole UTF-8 characters.",
    }
    JsonFormat "2.2" {
        Must a_null_attribute_is_absent: "A member that is null is no attribute.",
    }
    JsonFormat "3.1" {
        Must structured_data_is_read_by_its_content_type:
            "data is JSON or text as its content type says, and data_base64 is bytes.",
    }
}

/// Sends one event, and returns the request that delivered it.
async fn pass(cx: &Context, event: Message) -> Result<Message> {
    let (inlet, subscriber) = cx.pipe().await?;
    inlet.send(event).await?;
    Ok(subscriber.wait_count(1).await?.remove(0).message)
}

async fn the_content_type_selects_the_mode(cx: &Context) -> Result<()> {
    let body = envelope("a", json!({ "subject": "inside", "data": [1] })).to_string();
    let event = Message::event("a").with_body("Application/CloudEvents+JSON; charset=utf-8", body);
    let got = Event::read(&pass(cx, event).await?)?;
    ensure_eq!((got.attribute("subject"), got.json()), (Some("inside"), json!([1])));
    Ok(())
}

async fn batches_are_not_sent_unasked(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let ids = numbered("e", 20);
    inlet.send_all(ids.iter().map(|id| Message::event(id))).await?;
    let arrived = subscriber.wait_ids(&ids).await;
    subscriber.requests().iter().try_for_each(|request| Event::read(request).map(drop))?;
    arrived
}

async fn content_type_carries_datacontenttype(cx: &Context) -> Result<()> {
    let got = pass(cx, Message::event("a").with_body("application/x-thing;v=1", "thing")).await?;
    ensure!(
        Event::is_structured(&got) || got.attribute("datacontenttype").is_none(),
        "a ce-datacontenttype header was sent"
    );
    let declared = Event::read(&got)?.attribute("datacontenttype").map(|t| t.replace(' ', ""));
    ensure_eq!(declared.as_deref(), Some("application/x-thing;v=1"));
    Ok(())
}

async fn every_attribute_reaches_the_message(cx: &Context) -> Result<()> {
    let members = json!({ "count": -7, "flag": true, "word": "Value" });
    let got = Event::read(&pass(cx, Message::structured(&envelope("a", members))).await?)?;
    for (name, value) in [("count", "-7"), ("flag", "true"), ("word", "Value")] {
        ensure_eq!(got.attribute(name), Some(value), "the attribute {name}");
    }
    Ok(())
}

async fn header_names_ignore_case(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let url: Uri = inlet.url.parse()?;
    let authority = url.authority().context("an address without a host")?;
    // Written by hand, since the HTTP client lowers the names.
    let request = format!(
        "POST {} HTTP/1.1\r\nHost: {authority}\r\nCE-SPECVERSION: 1.0\r\nCe-Id: a\r\n\
         cE-sOURCE: /a\r\nCE-Type: b\r\nCE-Region: eu\r\nContent-Length: 0\r\n\r\n",
        url.path()
    );
    let exchange = async {
        let address = format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80));
        let mut stream = BufReader::new(TcpStream::connect(address).await?);
        stream.write_all(request.as_bytes()).await?;
        stream.lines().next_line().await
    };
    let answer = tokio::time::timeout(patience(), exchange).await.context("no answer")??;
    ensure!(answer.as_ref().is_some_and(|line| line.contains(" 20")), "it answered {answer:?}");
    ensure_eq!(arrival(&subscriber, "a").await?.attribute("region"), Some("eu"));
    Ok(())
}

async fn headers_hold_only_printable_ascii(cx: &Context) -> Result<()> {
    let got = pass(cx, Message::structured(&envelope("a", json!({ "subject": "é𝄞" })))).await?;
    let subject = Event::read(&got)?.attribute("subject").unwrap_or_default().to_owned();
    match Event::is_structured(&got) {
        true => ensure_eq!(subject, "é𝄞"),
        false => ensure_eq!(subject.to_uppercase(), "%C3%A9%F0%9D%84%9E"),
    }
    Ok(())
}

async fn a_null_attribute_is_absent(cx: &Context) -> Result<()> {
    let event = envelope("a", json!({ "subject": null, "gone": null }));
    let got = Event::read(&pass(cx, Message::structured(&event)).await?)?;
    ensure_eq!((got.attribute("subject"), got.attribute("gone")), (None, None));
    Ok(())
}

async fn structured_data_is_read_by_its_content_type(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let cases: [(&str, _, &str, &[u8]); 4] = [
        ("text", json!({ "data": "hi" }), "text/plain", b"hi"),
        ("string", json!({ "data": "hi" }), "application/json", b"\"hi\""),
        ("suffix", json!({ "data": [1] }), "application/thing+json", b"[1]"),
        ("base64", json!({ "data_base64": "AP8Q" }), "image/png", &[0, 255, 16]),
    ];
    for (id, mut members, content_type, data) in cases {
        members["datacontenttype"] = json!(content_type);
        inlet.send(Message::structured(&envelope(id, members))).await?;
        ensure_eq!(arrival(&subscriber, id).await?.data, data, "the data of {id}");
    }
    Ok(())
}
