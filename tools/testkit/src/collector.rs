//! An OpenTelemetry collector that keeps what it is sent by OTLP over HTTP.

use std::collections::BTreeMap;

use anyhow::Result;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value as Number;
use opentelemetry_proto::tonic::trace::v1 as proto;
use prost::Message;

use switchyard_conformance::{Authority, Reply, Request, Subscriber};

/// Stops when dropped.
pub struct Collector {
    /// The value for `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub url: String,
    server: Subscriber,
}

/// Ids are in hexadecimal, and a root's parent is empty.
#[derive(Clone, Debug)]
pub struct Span {
    pub name: String,
    pub trace_id: String,
    pub id: String,
    pub parent: String,
    pub attributes: BTreeMap<String, String>,
    pub resource: BTreeMap<String, String>,
    /// The ids of the spans that it links to.
    pub links: Vec<String>,
    pub error: Option<String>,
}

impl Collector {
    pub fn start() -> Result<Self> {
        Subscriber::start(|_| Reply::status(200)).map(Self::on)
    }

    pub fn secure(authority: &Authority) -> Result<Self> {
        Subscriber::secure(authority).map(Self::on)
    }

    /// Reads what reaches a server with a script of its own.
    pub fn on(server: Subscriber) -> Self {
        Self { url: server.url.trim_end_matches('/').to_owned(), server }
    }

    /// The requests to one path, such as `/v1/traces`.
    pub fn exports(&self, path: &str) -> Vec<Request> {
        self.server.requests().into_iter().filter(|request| request.path == path).collect()
    }

    /// Every span so far.
    pub fn spans(&self) -> Vec<Span> {
        let exports = self.exports("/v1/traces");
        let groups =
            exports.iter().flat_map(|it| decode::<ExportTraceServiceRequest>(it).resource_spans);
        let mut spans = Vec::new();
        for group in groups {
            let resource = otlp_attributes(&group.resource.unwrap_or_default().attributes);
            let members = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
            spans.extend(members.map(|span| Span::read(span, resource.clone())));
        }
        spans
    }

    /// The metrics of the latest export.
    pub fn metrics(&self) -> Vec<Metric> {
        let latest = self.exports("/v1/metrics").pop();
        let groups =
            latest.iter().flat_map(|it| decode::<ExportMetricsServiceRequest>(it).resource_metrics);
        groups.flat_map(|group| group.scope_metrics).flat_map(|scope| scope.metrics).collect()
    }

    /// By name, the sum of each counter and the count of each histogram in the latest export.
    pub fn totals(&self) -> BTreeMap<String, f64> {
        let number = |value| match value {
            Number::AsDouble(value) => value,
            Number::AsInt(value) => value as f64,
        };
        let total = |metric: Metric| {
            let total = match metric.data? {
                Data::Sum(it) => it.data_points.iter().filter_map(|it| it.value).map(number).sum(),
                Data::Histogram(it) => it.data_points.iter().map(|it| it.count as f64).sum(),
                _ => return None,
            };
            Some((metric.name, total))
        };
        self.metrics().into_iter().filter_map(total).collect()
    }
}

impl Span {
    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.attributes.get(key).map(String::as_str)
    }

    fn read(span: proto::Span, resource: BTreeMap<String, String>) -> Self {
        let status = span.status.filter(|it| it.code() == proto::status::StatusCode::Error);
        Self {
            name: span.name,
            trace_id: hex(&span.trace_id),
            id: hex(&span.span_id),
            parent: hex(&span.parent_span_id),
            attributes: otlp_attributes(&span.attributes),
            resource,
            links: span.links.iter().map(|link| hex(&link.span_id)).collect(),
            error: status.map(|status| status.message),
        }
    }
}

/// Attributes with every value as text.
pub fn otlp_attributes(pairs: &[KeyValue]) -> BTreeMap<String, String> {
    let text = |pair: &KeyValue| match pair.value.as_ref().and_then(|any| any.value.as_ref()) {
        Some(Value::StringValue(text)) => text.clone(),
        Some(Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    pairs.iter().map(|pair| (pair.key.clone(), text(pair))).collect()
}

fn decode<M: Message + Default>(request: &Request) -> M {
    M::decode(request.body.clone()).expect("an export is OTLP in uncompressed protobuf")
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
