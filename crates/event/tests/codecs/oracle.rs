//! Ordinary events mean the same to us as to the CloudEvents SDK.

use cloudevents::binding::http::to_event;
use cloudevents::{EventBuilder, EventBuilderV03, EventBuilderV10};
use http::{HeaderMap, Request};
use serde_json::json;
use switchyard_event::http::HeaderEncoding::Lenient;
use switchyard_event::http::{decode, encode_batch, encode_binary, encode_structured};

use crate::support::*;

fn samples() -> Vec<cloudevents::Event> {
    let current = || {
        EventBuilderV10::new()
            .id("1")
            .source("https://example.com/a%20b")
            .ty("com.example.made")
            .subject("a b 100%")
            .time("2024-02-29T03:04:05.100Z")
            .extension("ext", "value")
    };
    let legacy = || EventBuilderV03::new().id("2").source("/s").ty("t");
    let schema = "https://example.com/schema";
    [
        current().build(),
        current().data("application/json", json!({"a": [1, "é\n"]})).build(),
        current().data_with_schema("text/plain", schema, "a \"b\"\n").build(),
        current().data("application/octet-stream", vec![0, 255, 1]).build(),
        legacy().data_with_schema("application/json", schema, json!([true])).build(),
        legacy().data("text/plain", "text").build(),
    ]
    .map(Result::unwrap)
    .into()
}

/// The SDK's binary form, which does not depend on how it happens to hold the data.
fn on_the_wire(event: &cloudevents::Event) -> (HeaderMap, Vec<u8>) {
    let (head, body) = Request::<Option<Vec<u8>>>::try_from(event.clone()).unwrap().into_parts();
    (head.headers, body.unwrap_or_default())
}

#[test]
fn the_sdk_reads_what_it_wrote_through_every_pair_of_modes() {
    for sample in samples() {
        let (headers, body) = on_the_wire(&sample);
        let from_binary = decode_one(&headers, body.into(), Lenient).unwrap();
        let from_json = switchyard_event::json::decode(serde_json::to_vec(&sample).unwrap().into());
        for event in [from_binary, from_json.unwrap()] {
            let (mut binary, mut structured) = (HeaderMap::new(), HeaderMap::new());
            let bodies = [
                encode_binary(&event, Lenient, &mut binary),
                encode_structured(&event, &mut structured),
            ];
            for (headers, body) in [binary, structured].iter().zip(bodies) {
                let read = to_event(headers, body.into()).unwrap();
                assert_eq!(on_the_wire(&read), on_the_wire(&sample));
            }
        }
    }
}

#[test]
fn the_sdk_reads_a_batch_that_it_wrote() {
    let samples = samples();
    let mut headers = headers(&[("content-type", "application/cloudevents-batch+json")]);
    let events = decode(&headers, serde_json::to_vec(&samples).unwrap().into(), Lenient).unwrap();
    let body = encode_batch(&events, &mut headers);
    assert_eq!(serde_json::from_slice::<Vec<cloudevents::Event>>(&body).unwrap(), samples);
}
