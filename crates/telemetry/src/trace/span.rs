//! One piece of work in a trace.

use std::fmt::Display;
use std::time::{Instant, SystemTime};

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1 as proto;
pub use opentelemetry_proto::tonic::trace::v1::span::SpanKind as Kind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;

use super::{Context, TRACER};
use crate::otlp;

/// Tenants choose most of a span's text, so the queue is only bounded if that is.
const MAX_TEXT_BYTES: usize = 512;

/// Records nothing unless its trace is sampled. One dropped before its end counts as interrupted.
pub struct Span {
    context: Context,
    record: Option<Box<(proto::Span, Instant)>>,
}

impl Span {
    /// Begins a trace if there is no `parent`.
    pub fn start(parent: Option<Context>, kind: Kind, name: impl Display) -> Self {
        let base = parent.unwrap_or_else(Context::fresh);
        let sampler = TRACER.load().as_ref().map(|tracer| tracer.settings.sampler);
        if !sampler.is_some_and(|sampler| sampler.records(base, parent.is_none())) {
            return Self { context: base, record: None };
        }
        let context = base.sampled_child();
        let span = proto::Span {
            trace_id: context.trace.to_be_bytes().into(),
            span_id: context.span.to_be_bytes().into(),
            parent_span_id: parent.map(|it| it.span.to_be_bytes().into()).unwrap_or_default(),
            name: clip(&name.to_string()).into(),
            kind: kind.into(),
            start_time_unix_nano: otlp::unix_nanos(SystemTime::now()),
            ..Default::default()
        };
        Self { context, record: Some(Box::new((span, Instant::now()))) }
    }

    /// The parent of what follows. A span that is not recorded passes on its own parent.
    pub fn context(&self) -> Context {
        self.context
    }

    pub fn is_recorded(&self) -> bool {
        self.record.is_some()
    }

    pub fn text(&mut self, key: &str, value: &str) -> &mut Self {
        self.edit(|span| span.attributes.push(otlp::text(key, clip(value))))
    }

    pub fn number(&mut self, key: &str, value: impl TryInto<i64>) -> &mut Self {
        let value = Value::IntValue(value.try_into().unwrap_or(i64::MAX));
        self.edit(|span| span.attributes.push(otlp::attribute(key, value)))
    }

    pub fn rename(&mut self, name: &str) -> &mut Self {
        self.edit(|span| span.name = clip(name).into())
    }

    pub fn link(&mut self, other: Context) -> &mut Self {
        self.edit(|span| {
            span.links.push(proto::span::Link {
                trace_id: other.trace.to_be_bytes().into(),
                span_id: other.span.to_be_bytes().into(),
                ..Default::default()
            });
        })
    }

    pub fn end(mut self, error: Option<&str>) {
        self.export(error);
    }

    fn edit(&mut self, change: impl FnOnce(&mut proto::Span)) -> &mut Self {
        if let Some((span, _)) = self.record.as_deref_mut() {
            change(span);
        }
        self
    }

    fn export(&mut self, error: Option<&str>) {
        let Some((mut span, started)) = self.record.take().map(|record| *record) else { return };
        let took = started.elapsed().as_nanos().try_into().unwrap_or(u64::MAX);
        span.end_time_unix_nano = span.start_time_unix_nano.saturating_add(took);
        span.status = error.map(|message| proto::Status {
            message: clip(message).into(),
            code: StatusCode::Error.into(),
        });
        if let Some(tracer) = &*TRACER.load() {
            tracer.exporter.offer(span);
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.export(Some("interrupted"));
    }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
