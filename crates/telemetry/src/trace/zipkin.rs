//! Spans in Zipkin's JSON, version 2: the only collector that `config-tracing` can name.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Map, Value, json};

use super::Kind;
use crate::otlp;

pub(super) fn encode(spans: &[Span]) -> Vec<u8> {
    let service = tags(&otlp::resource().attributes).remove("service.name");
    let endpoint = json!({"serviceName": service});
    Value::from_iter(spans.iter().map(|span| convert(span, &endpoint))).to_string().into_bytes()
}

/// Zipkin has no links.
fn convert(span: &Span, endpoint: &Value) -> Value {
    let mut tags = tags(&span.attributes);
    tags.extend(span.status.as_ref().map(|it| ("error".into(), it.message.as_str().into())));
    let nanos = span.end_time_unix_nano.saturating_sub(span.start_time_unix_nano);
    let mut converted = json!({
        "traceId": hex(&span.trace_id),
        "id": hex(&span.span_id),
        "name": span.name,
        "timestamp": span.start_time_unix_nano / 1000,
        "duration": (nanos / 1000).max(1),
        "localEndpoint": endpoint,
        "tags": tags,
    });
    if !span.parent_span_id.is_empty() {
        converted["parentId"] = hex(&span.parent_span_id).into();
    }
    converted["kind"] = match span.kind() {
        Kind::Server => "SERVER",
        Kind::Client => "CLIENT",
        Kind::Producer => "PRODUCER",
        Kind::Consumer => "CONSUMER",
        Kind::Internal | Kind::Unspecified => return converted,
    }
    .into();
    converted
}

/// Spans hold only text and whole numbers, and tags only text.
fn tags(attributes: &[KeyValue]) -> Map<String, Value> {
    let tag = |pair: &KeyValue| match pair.value.as_ref()?.value.as_ref()? {
        Any::StringValue(text) => Some((pair.key.clone(), text.as_str().into())),
        Any::IntValue(number) => Some((pair.key.clone(), number.to_string().into())),
        _ => None,
    };
    attributes.iter().filter_map(tag).collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
