//! What is sent in one content mode arrives unchanged.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{Context, Message, Subscriber, ensure_eq, envelope, noise};

register! {
    Conventions: [
        version_0_3_is_accepted_and_kept,
        a_binary_event_is_delivered_as_it_came,
        a_structured_event_is_delivered_in_binary_mode,
        an_event_without_data_has_no_content_type,
    ],
    Extensions: [
        json_data_keeps_its_bytes,
        header_values_keep_their_bytes_and_others_are_made_legal,
        a_batch_is_routed_singly,
        upper_case_names_are_lowered,
        structured_data_becomes_a_body_by_its_content_type,
    ],
}

const ATTRIBUTES: [(&str, &str); 6] = [
    ("source", "https://source.example/a?b=c"),
    ("type", "com.example.Thing"),
    ("subject", "things/1"),
    ("time", "2024-02-29T12:30:45.5Z"),
    ("dataschema", "https://schema.example/thing"),
    ("custom1", "Value"),
];

fn expect_attributes(got: &Message) -> Result<()> {
    ensure_eq!(got.attribute("specversion"), Some("1.0"));
    for (name, value) in ATTRIBUTES {
        ensure_eq!(got.attribute(name), Some(value), "the attribute {name}");
    }
    Ok(())
}

async fn a_binary_event_is_delivered_as_it_came(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let event = Message::event("a").with_body("application/x-thing; v=1", noise(1000));
    inlet.send(ATTRIBUTES.iter().fold(event, |event, (k, v)| event.with(k, v))).await?;
    let got = subscriber.wait_for("a").await?;
    ensure_eq!(got.header("content-type"), Some("application/x-thing; v=1"));
    ensure_eq!(got.body, noise(1000));
    expect_attributes(&got)
}

async fn a_structured_event_is_delivered_in_binary_mode(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let mut event = envelope("a", json!({ "count": -7, "flag": true, "gone": null }));
    event["data"] = json!({ "list": [1, "two"] });
    for (name, value) in ATTRIBUTES {
        event[name] = json!(value);
    }
    let content_type = "Application/CloudEvents+JSON; charset=utf-8";
    inlet.send(Message::structured(&event).with_header("content-type", content_type)).await?;
    let got = subscriber.wait_for("a").await?;
    ensure_eq!(got.attribute("count"), Some("-7"));
    ensure_eq!(got.attribute("flag"), Some("true"));
    ensure_eq!(got.attribute("gone"), None);
    ensure_eq!(got.header("content-type"), Some("application/json"));
    ensure_eq!(got.json(), event["data"]);
    expect_attributes(&got)
}

async fn structured_data_becomes_a_body_by_its_content_type(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let cases: [(&str, _, Option<&str>, &[u8]); 5] = [
        ("text", json!({ "data": "hi" }), Some("text/plain"), b"hi"),
        ("string", json!({ "data": "hi" }), Some("application/json"), b"\"hi\""),
        ("suffix", json!({ "data": [1] }), Some("application/thing+json"), b"[1]"),
        ("null", json!({ "data": null }), Some("application/json"), b"null"),
        ("base64", json!({ "data_base64": "AP8Q" }), None, &[0, 255, 16]),
    ];
    for (id, mut members, content_type, body) in cases {
        members["datacontenttype"] = json!(content_type);
        inlet.send(Message::structured(&envelope(id, members))).await?;
        let got = subscriber.wait_for(id).await?;
        ensure_eq!(got.body, body, "the data of {id}");
        ensure_eq!(got.header("content-type"), content_type, "the content type of {id}");
    }
    Ok(())
}

async fn an_event_without_data_has_no_content_type(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let mut binary = Message { body: Default::default(), ..Message::event("binary") };
    binary.headers.remove("content-type");
    inlet.send_all([binary, Message::structured(&envelope("structured", json!({})))]).await?;
    for id in ["binary", "structured"] {
        let got = subscriber.wait_for(id).await?;
        ensure!(got.body.is_empty() && got.header("content-type").is_none(), "{got:?}");
    }
    Ok(())
}

async fn version_0_3_is_accepted_and_kept(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let schema = "https://schema.example/old";
    let binary = Message::event("binary").with("specversion", "0.3").with("schemaurl", schema);
    let members = json!({
        "specversion": "0.3",
        "schemaurl": schema,
        "datacontenttype": "application/octet-stream",
        "datacontentencoding": "base64",
        "data": "AP8Q",
    });
    inlet.send_all([binary, Message::structured(&envelope("structured", members))]).await?;
    for id in ["binary", "structured"] {
        let got = subscriber.wait_for(id).await?;
        ensure_eq!(got.attribute("specversion"), Some("0.3"));
        ensure_eq!(got.attribute("schemaurl"), Some(schema));
    }
    ensure_eq!(subscriber.wait_for("structured").await?.body, [0, 255, 16].as_slice());
    Ok(())
}

async fn json_data_keeps_its_bytes(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let data = r#"{ "z": 1.10,  "a": 123456789012345678901234567890, "e": "\u00e9" }"#;
    let time = "2024-02-29T12:30:45.500+02:00";
    let event = envelope("a", json!({ "time": time, "data": "DATA" })).to_string();
    let body = event.replace("\"DATA\"", data);
    inlet.send(Message::default().with_body("application/cloudevents+json", body)).await?;
    let got = subscriber.wait_for("a").await?;
    ensure_eq!(got.text(), data);
    ensure_eq!(got.attribute("time"), Some(time));
    Ok(())
}

async fn header_values_keep_their_bytes_and_others_are_made_legal(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    for (id, subject) in [("space", "a b"), ("percent", "100%"), ("encoded", "a%20b")] {
        inlet.send(Message::event(id).with("subject", subject)).await?;
        let got = subscriber.wait_for(id).await?;
        ensure_eq!(got.attribute("subject"), Some(subject));
    }
    for (id, subject, header) in [("euro", "5€", "5%E2%82%AC"), ("newline", "a\nb", "a%0Ab")] {
        inlet.send(Message::structured(&envelope(id, json!({ "subject": subject })))).await?;
        let got = subscriber.wait_for(id).await?;
        ensure_eq!(got.attribute("subject"), Some(header));
    }
    Ok(())
}

async fn a_batch_is_routed_singly(cx: &Context) -> Result<()> {
    let (inlet, subscriber) = cx.pipe().await?;
    let picky = Subscriber::accepting()?;
    cx.ready(&cx.trigger("picky", &picky.url).filter(json!({ "id": "b" }))).await?;
    inlet.send(Message::batch(&[])).await?;
    let ids = ["a", "b", "c"];
    inlet.send(Message::batch(&ids.map(|id| envelope(id, json!({ "data": [id] }))))).await?;
    for id in ids {
        ensure_eq!(subscriber.wait_for(id).await?.json(), json!([id]));
    }
    cx.expect_only(&inlet, &subscriber, &ids).await?;
    picky.expect_exactly(&["b"]).await
}

async fn upper_case_names_are_lowered(cx: &Context) -> Result<()> {
    let subscriber = Subscriber::accepting()?;
    let trigger = cx.trigger("main", &subscriber.url).filter(json!({ "myname": "X" }));
    let inlet = cx.open_with(&trigger).await?;
    inlet.send(Message::structured(&envelope("a", json!({ "myName": "X" })))).await?;
    subscriber.expect_exactly(&["a"]).await
}
