//! A bounded queue of ended spans, and the thread that sends them. No event ever waits for it.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::otlp::variables::{Variables, up_to};
use crate::otlp::{self, Collector, Sender};
use crate::{CounterFamily, Throttle, counter};

const MAX_SPANS: u32 = 1_000_000;
const MAX_DELAY_MILLIS: u32 = 3_600_000;

static SPANS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_spans_total",
        "Spans that were exported, that failed to be, or that were dropped from a full queue.",
        &["outcome"],
    )
});

#[derive(Clone, Copy)]
pub(super) struct Batching {
    capacity: usize,
    size: usize,
    delay: Duration,
}

impl Batching {
    pub(super) fn read(variables: Variables<'_>) -> Result<Self, String> {
        let number = |name, most| variables.read(name, up_to(most));
        let capacity = number("OTEL_BSP_MAX_QUEUE_SIZE", MAX_SPANS)?.unwrap_or(8192);
        let size = number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", MAX_SPANS)?.unwrap_or(512);
        let delay = number("OTEL_BSP_SCHEDULE_DELAY", MAX_DELAY_MILLIS)?.unwrap_or(5000);
        Ok(Self {
            capacity: capacity as usize,
            size: size.min(capacity) as usize,
            delay: Duration::from_millis(delay.into()),
        })
    }
}

/// Once it is dropped, its thread sends what is left and ends.
pub(super) struct Exporter(Arc<Queue>);

struct Queue {
    batching: Batching,
    waiting: Mutex<Waiting>,
    has_batch: Notify,
    closed: CancellationToken,
    finished: CancellationToken,
}

#[derive(Default)]
struct Waiting {
    spans: VecDeque<Span>,
    dropped: u64,
}

impl Exporter {
    pub(super) fn start(collector: Collector, batching: Batching) -> Result<Self, String> {
        let sender = Sender::new(collector)?;
        let queue = Arc::new(Queue {
            batching,
            waiting: Mutex::default(),
            has_batch: Notify::new(),
            closed: CancellationToken::new(),
            finished: CancellationToken::new(),
        });
        let exporter = Self(queue.clone());
        let thread = std::thread::Builder::new().name("traces".into()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(queue.drain_into(&sender)),
                Err(error) => tracing::error!(%error, "cannot export spans"),
            }
            queue.finished.cancel();
        });
        thread.map(|_| exporter).map_err(|error| format!("cannot start a thread: {error}"))
    }

    pub(super) fn offer(&self, span: Span) {
        let Queue { batching, waiting, has_batch, .. } = &*self.0;
        let mut waiting = waiting.lock();
        if waiting.spans.len() >= batching.capacity {
            waiting.dropped += 1;
            return;
        }
        waiting.spans.push_back(span);
        if waiting.spans.len() == batching.size {
            has_batch.notify_one();
        }
    }

    pub(super) async fn finish(&self) {
        self.0.closed.cancel();
        self.0.finished.cancelled().await;
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.0.closed.cancel();
    }
}

impl Queue {
    async fn drain_into(&self, sender: &Sender) {
        let warnings = Throttle::new();
        loop {
            if self.waiting.lock().spans.len() < self.batching.size {
                let filling = tokio::time::timeout(self.batching.delay, self.has_batch.notified());
                self.closed.run_until_cancelled(filling).await;
            }
            let is_closed = self.closed.is_cancelled();
            let (spans, dropped) = self.take_batch();
            count("dropped", dropped);
            let size = spans.len() as u64;
            let sent = match size {
                0 => Ok(()),
                _ if sender.is_zipkin() => sender.send_encoded(super::zipkin::encode(&spans)).await,
                _ => sender.send(&export_of(spans)).await,
            };
            count(if sent.is_ok() { "exported" } else { "failed" }, size);
            match &sent {
                Err(error) if warnings.allows() => tracing::warn!(error, "cannot export spans"),
                Ok(()) if dropped > 0 && warnings.allows() => {
                    tracing::warn!(dropped, "spans come faster than the collector takes them");
                }
                _ => {}
            }
            if is_closed && (size == 0 || sent.is_err()) {
                return count("dropped", self.waiting.lock().spans.len() as u64);
            }
        }
    }

    /// Also says how many spans were dropped since the last batch.
    fn take_batch(&self) -> (Vec<Span>, u64) {
        let mut waiting = self.waiting.lock();
        let size = waiting.spans.len().min(self.batching.size);
        (waiting.spans.drain(..size).collect(), std::mem::take(&mut waiting.dropped))
    }
}

fn count(outcome: &str, spans: u64) {
    if spans > 0 {
        SPANS.with_label_values(&[outcome]).inc_by(spans);
    }
}

fn export_of(spans: Vec<Span>) -> ExportTraceServiceRequest {
    let scope_spans = vec![ScopeSpans { scope: Some(otlp::scope()), spans, ..Default::default() }];
    let group =
        ResourceSpans { resource: Some(otlp::resource()), scope_spans, ..Default::default() };
    ExportTraceServiceRequest { resource_spans: vec![group] }
}
