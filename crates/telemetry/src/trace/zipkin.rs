//! Spans in Zipkin's JSON, version 2: the only collector that `config-tracing` can name. The
//! library's exporter for it is deprecated, and leaves out the service's name.

use opentelemetry::trace::{SpanId, Status};
use opentelemetry_sdk::trace::SpanData;
use serde_json::{Value, json};

use super::Kind;
use crate::otlp::{RESOURCE, unix_nanos};

pub(super) fn encode(spans: &[SpanData]) -> Vec<u8> {
    let service = RESOURCE.get(&"service.name".into()).map(|name| name.to_string());
    let endpoint = json!({"serviceName": service});
    Value::from_iter(spans.iter().map(|span| convert(span, &endpoint))).to_string().into_bytes()
}

/// Zipkin has no links, and its tags hold only text.
fn convert(span: &SpanData, endpoint: &Value) -> Value {
    let tags = span.attributes.iter().map(|pair| (pair.key.as_str(), pair.value.to_string()));
    let [start, end] = [span.start_time, span.end_time].map(|time| unix_nanos(time) / 1000);
    let mut converted = json!({
        "traceId": span.span_context.trace_id().to_string(),
        "id": span.span_context.span_id().to_string(),
        "name": span.name,
        "timestamp": start,
        "duration": end.saturating_sub(start).max(1),
        "localEndpoint": endpoint,
        "tags": Value::from_iter(tags),
    });
    if let Status::Error { description } = &span.status {
        converted["tags"]["error"] = json!(description);
    }
    if span.parent_span_id != SpanId::INVALID {
        converted["parentId"] = span.parent_span_id.to_string().into();
    }
    if span.span_kind != Kind::Internal {
        converted["kind"] = format!("{:?}", span.span_kind).to_uppercase().into();
    }
    converted
}
