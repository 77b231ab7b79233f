//! One event, written as different clients write it.

use anyhow::Result;
use serde_json::json;
use switchyard_conformance::{Message, Subscriber, ensure_eq, envelope};
use switchyard_testkit::process::Installation;

use crate::support::wire::{Wire, gzip};

scenarios!(embedded: every_spelling_of_an_event_is_routed_and_delivered_alike);

const DATA: &str = r#"{"city":"Zürich"}"#;
const STRUCTURED: &str = "Application/CloudEvents+JSON; Charset=\"UTF-8\"";

fn text(id: &str) -> String {
    envelope(id, json!({"data": {"city": "Zürich"}})).to_string()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

async fn every_spelling_of_an_event_is_routed_and_delivered_alike(
    site: &Installation,
) -> Result<()> {
    let node = site.start(&[]).await?;
    let (cx, subscriber) = (&node.context, Subscriber::accepting()?);
    let filters = json!([{"cel": "data.city == 'Zürich'"}]).to_string();
    let inlet = cx.open_with(&cx.trigger("t", &subscriber.url).option("filters", &filters)).await?;

    let body = |kind, bytes: Vec<u8>| Message::default().with_body(kind, bytes);
    let packed = |message: Message| message.with_header("content-encoding", "gzip");
    let batch = "application/cloudevents-batch+json;charset=utf-8";
    let with_mark = format!("\u{feff}{DATA}");
    inlet
        .send_all([
            body(STRUCTURED, format!("\u{feff}{}\r\n", text("bom")).into()),
            body(STRUCTURED, utf16(&text("utf16"))),
            body(batch, format!("\u{feff}[{}]", text("batch")).into()),
            packed(body(STRUCTURED, gzip(text("gzip").as_bytes())?)),
            packed(Message::event("binary").with_body("application/json", gzip(DATA.as_bytes())?)),
            Message::event("marked").with_body("application/json", with_mark.clone()),
        ])
        .await?;

    let mut wire = Wire::open(&inlet).await?;
    let head = "CONTENT-TYPE: Application/JSON; charset=UTF-8\r\nTransfer-Encoding: chunked";
    wire.begin("chunked", &format!("{head}\r\nExpect: 100-Continue\r\n\r\n")).await?;
    wire.expect(100, "").await?;
    for byte in DATA.bytes() {
        wire.send([b"1;note=x\r\n", &[byte][..], b"\r\n"].concat()).await?;
    }
    wire.send("0\r\nX-Trailer: 1\r\n\r\n").await?;
    wire.expect(202, "").await?;

    for id in ["bom", "utf16", "batch", "gzip", "binary", "chunked"] {
        let delivered = subscriber.wait_for(id).await?;
        ensure_eq!(delivered.text(), DATA, "the data of {id}");
        ensure_eq!(delivered.header("content-encoding"), None::<&str>);
    }
    ensure_eq!(subscriber.wait_for("marked").await?.text(), with_mark);

    let latin1 = text("latin1").chars().map(|character| character as u8).collect();
    let spaced = Message::event("e").with("time", "2030-01-31 08:00:00Z");
    for (request, status, cause) in [
        (body(STRUCTURED, latin1), 400, "not valid UTF-8"),
        (body(STRUCTURED, format!("// note\n{}", text("e")).into()), 400, "starts with \"// note"),
        (body(STRUCTURED, Vec::new()), 400, "it is empty"),
        (spaced, 400, "such as 2030-01-31T08"),
        (packed(Message::event("e")), 400, "invalid gzip"),
        (Message::event("e").with_header("content-encoding", "br"), 415, "use gzip"),
    ] {
        inlet.post(request).await?.expect_refusal(status, cause)?;
    }
    Ok(())
}
