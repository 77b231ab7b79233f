//! One piece of work in a trace. It fills in the SDK's record itself, because the SDK's tracer
//! allocates even for a span that is not sampled.

use std::fmt::Display;
use std::time::{Instant, SystemTime};

use opentelemetry::KeyValue;
pub use opentelemetry::trace::SpanKind as Kind;
use opentelemetry::trace::{Link, Status};
use opentelemetry_sdk::trace::SpanData;

use super::{Context, TRACER};
use crate::otlp;

/// Tenants choose most of a span's text, so the queue is only bounded if that is.
const MAX_TEXT_BYTES: usize = 512;

/// Records nothing unless its trace is sampled. One dropped before its end counts as interrupted.
pub struct Span {
    context: Context,
    record: Option<Box<(SpanData, Instant)>>,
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
        let now = SystemTime::now();
        let span = SpanData {
            span_context: context.into(),
            parent_span_id: parent.map_or(0, |parent| parent.span).into(),
            parent_span_is_remote: matches!(kind, Kind::Server | Kind::Consumer)
                && parent.is_some(),
            span_kind: kind,
            name: clip(&name.to_string()).into(),
            start_time: now,
            end_time: now,
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: otlp::scope(),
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

    pub fn text(&mut self, key: &'static str, value: &str) -> &mut Self {
        self.edit(|span| span.attributes.push(KeyValue::new(key, clip(value))))
    }

    pub fn number(&mut self, key: &'static str, value: impl TryInto<i64>) -> &mut Self {
        let value = value.try_into().unwrap_or(i64::MAX);
        self.edit(|span| span.attributes.push(KeyValue::new(key, value)))
    }

    pub fn rename(&mut self, name: &str) -> &mut Self {
        self.edit(|span| span.name = clip(name).into())
    }

    pub fn link(&mut self, other: Context) -> &mut Self {
        self.edit(|span| span.links.links.push(Link::with_context(other.into())))
    }

    pub fn end(mut self, error: Option<&str>) {
        self.export(error);
    }

    fn edit(&mut self, change: impl FnOnce(&mut SpanData)) -> &mut Self {
        if let Some((span, _)) = self.record.as_deref_mut() {
            change(span);
        }
        self
    }

    fn export(&mut self, error: Option<&str>) {
        let Some((mut span, started)) = self.record.take().map(|record| *record) else { return };
        span.end_time += started.elapsed();
        span.status = error.map_or(Status::Unset, |message| Status::error(clip(message)));
        if let Some(tracer) = &*TRACER.load() {
            tracer.queue.offer(span);
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.export(Some("interrupted"));
    }
}

fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}
