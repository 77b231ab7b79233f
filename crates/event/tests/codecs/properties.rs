//! Seeded round trips, and seeded garbage.

use bytes::Bytes;
use fastrand::Rng;
use http::{HeaderMap, HeaderValue};
use switchyard_event::http::HeaderEncoding::{Lenient, Strict};
use switchyard_event::http::{decode, encode_binary};
use switchyard_event::{Event, FieldKind, json, kafka};

use crate::support::*;

const ROUNDS: u64 = 2000;
const HEADER_PIECES: &[&str] =
    &["a", " ", "\t", "%", "\"", "\\", "€", "%20", "%25", "%0a", "%00", "%E2%82%AC", "%e2", "41"];
const DATA_PIECES: &[&[u8]] = &[b"1", b"[]", b"{", b"\"", b"\\", b"\xff", b"\0", b"null", b"a"];
const CONTENT_TYPES: &[&str] = &["", "application/json", "text/json", "text/plain", "image/png"];

fn pick<'a, T: ?Sized>(rng: &mut Rng, choices: &[&'a T]) -> &'a T {
    choices[rng.usize(..choices.len())]
}

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(1..6)).map(|_| pick(rng, HEADER_PIECES)).collect()
}

fn message(rng: &mut Rng) -> (HeaderMap, Bytes) {
    let mut headers = binary_headers(&[
        ("ce-subject", &text(rng)),
        ("ce-ext", &text(rng)),
        ("baggage", &text(rng)),
        ("ce-time", "2024-02-29T03:04:05.1+02:00"),
    ]);
    let content_type = pick(rng, CONTENT_TYPES);
    if !content_type.is_empty() {
        headers.insert("content-type", HeaderValue::from_static(content_type));
    }
    (headers, (0..rng.usize(..4)).flat_map(|_| pick(rng, DATA_PIECES)).copied().collect())
}

#[track_caller]
fn assert_same_event(left: &Event, right: &Event, seed: u64) {
    let content = |event| (sorted(event, FieldKind::Attribute), data(event));
    assert_eq!(content(left), content(right), "seed {seed}");
}

#[test]
fn binary_messages_come_out_byte_for_byte() {
    for seed in 0..ROUNDS {
        let (headers, body) = message(&mut Rng::with_seed(seed));
        let event = through_kafka(&decode_one(&headers, body.clone(), Lenient).unwrap());
        let mut out = HeaderMap::new();
        assert_eq!(encode_binary(&event, Lenient, &mut out), body, "seed {seed}");
        assert_eq!(out, headers, "seed {seed}");
    }
}

#[test]
fn events_survive_json_and_strict_headers() {
    for seed in 0..ROUNDS {
        let (headers, body) = message(&mut Rng::with_seed(seed));
        let event = decode_one(&headers, body.clone(), Lenient).unwrap();
        assert_same_event(&json::decode(json::encode(&event).into()).unwrap(), &event, seed);
        assert_same_event(&decode_one(&sent(&event, Strict), body, Strict).unwrap(), &event, seed);
    }
}

fn damage(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..3) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(..3)).min(bytes.len());
        let noise = [rng.u8(..)];
        let replacement = if rng.bool() { &noise } else { pick(rng, DATA_PIECES) };
        bytes.splice(start..end, replacement.iter().copied());
    }
    bytes
}

/// Decodes the same event after damage to its headers, its JSON, a batch and a Kafka record.
fn decode_damaged(rng: &mut Rng) -> [Option<Event>; 4] {
    let (mut binary, body) = message(rng);
    let event = decode_one(&binary, body.clone(), Lenient).unwrap();
    let index = rng.usize(..binary.len());
    let value = binary.values_mut().nth(index).unwrap();
    if let Ok(damaged) = HeaderValue::from_bytes(&damage(rng, value.as_bytes())) {
        *value = damaged;
    }
    let mut record = record_headers(&event);
    record[index].1 = damage(rng, &record[index].1);
    let record = record.iter().map(|(name, value)| (name.as_str(), Some(value.as_slice())));
    let batch = damage(rng, format!("[{}]", json_text(&event)).as_bytes());
    let batch_headers = headers(&[("content-type", "application/cloudevents-batch+json")]);
    [
        decode_one(&binary, body, if rng.bool() { Lenient } else { Strict }).ok(),
        json::decode(damage(rng, &json::encode(&event)).into()).ok(),
        decode(&batch_headers, batch.into(), Lenient).ok().and_then(|mut events| events.pop()),
        kafka::decode(record, data(&event)).ok(),
    ]
}

#[test]
fn damaged_input_is_refused_or_gives_an_event_that_can_be_stored_and_sent() {
    let mut accepted = 0;
    for seed in 0..ROUNDS {
        for event in decode_damaged(&mut Rng::with_seed(seed)).into_iter().flatten() {
            accepted += 1;
            assert_same_event(&through_kafka(&event), &event, seed);
            assert!(json::decode(json::encode(&event).into()).is_ok(), "seed {seed}");
            assert!(decode(&sent(&event, Lenient), Bytes::new(), Lenient).is_ok(), "seed {seed}");
        }
    }
    assert!((ROUNDS / 2..ROUNDS * 3).contains(&accepted), "{accepted} were accepted");
}
