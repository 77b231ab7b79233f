//! The CloudEvents SDK for Rust as an independent sender and receiver.

use anyhow::{Result, anyhow};
use cloudevents::binding::http::to_event;
use cloudevents::message::BinaryDeserializer;
use cloudevents::{Event, EventBuilder, EventBuilderV03, EventBuilderV10};
use serde_json::json;
use switchyard_conformance::{Message, Subscriber, ensure_eq};
use switchyard_testkit::process::Installation;

scenarios!(both: the_sdk_reads_back_what_it_wrote_in_every_mode);

/// What the broker adds to every event.
const ADDED: [&str; 3] = ["knativearrivaltime", "knativekafkapartition", "knativekafkaoffset"];

fn samples(mode: &str) -> Result<Vec<(String, Event)>> {
    let [json, bytes, old] = ["json", "bytes", "old"].map(|name| format!("{mode}-{name}"));
    let current = |id: &str| EventBuilderV10::new().id(id).source("urn:shop").ty("order");
    let events = [
        current(&json)
            .subject("orders/1")
            .time("2024-02-29T12:30:45Z")
            .extension("region", "eu")
            .data_with_schema("application/json", "https://schema.example/a", json!({ "n": [1] }))
            .build()?,
        current(&bytes).data("application/octet-stream", vec![0_u8, 255, 16]).build()?,
        EventBuilderV03::new()
            .id(&old)
            .source("urn:shop")
            .ty("order")
            .data("application/json", json!("text"))
            .build()?,
    ];
    Ok([json, bytes, old].into_iter().zip(events).collect())
}

fn binary(event: Event) -> Result<Message> {
    let request: http::Request<Option<Vec<u8>>> =
        event.deserialize_binary(http::Request::builder()).map_err(|error| anyhow!("{error}"))?;
    let (head, body) = request.into_parts();
    Ok(Message { headers: head.headers, body: body.unwrap_or_default().into() })
}

async fn the_sdk_reads_back_what_it_wrote_in_every_mode(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let cx = &node.context;
    let ((inlet, in_binary), in_json) = (cx.pipe().await?, Subscriber::accepting()?);
    cx.ready(&cx.trigger("json", &in_json.url).delivery(json!({ "format": "json" }))).await?;

    for mode in ["binary", "structured", "batch"] {
        for (id, event) in samples(mode)? {
            let message = match mode {
                "binary" => binary(event.clone())?,
                "structured" => Message::structured(&json!(event)),
                _ => Message::batch(&[json!(event)]),
            };
            inlet.send(message).await?;
            // The SDK holds equal data in several forms, which its binary mode makes one.
            let sent = binary(event)?;
            for subscriber in [&in_binary, &in_json] {
                let got = subscriber.wait_for(&id).await?;
                let mut got =
                    to_event(&got.headers, got.body.to_vec()).map_err(|e| anyhow!("{id}: {e}"))?;
                for name in ADDED {
                    got.remove_extension(name);
                }
                let got = binary(got)?;
                ensure_eq!((&got.headers, &got.body), (&sent.headers, &sent.body), "{id}");
            }
        }
    }
    Ok(())
}
