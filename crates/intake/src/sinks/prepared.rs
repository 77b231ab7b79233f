//! A sink made ready for writing: its template, its connection and its counters.

use std::cell::Cell;
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use switchyard_event::Event;
use switchyard_kafka::{Connection, Connections};
use switchyard_model::SinkRoute;
use switchyard_resources::TopicTemplate;
use switchyard_storage::{Result, StorageError};
use switchyard_telemetry::{Counter, CounterFamily, counter};
use tokio::time::Instant;

use super::namesakes::Namesakes;

/// How often a busy sink asks the pool for its connection, which tells the pool that it is in use.
const RENEWAL: Duration = Duration::from_secs(10);

static RECORDS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_sink_records_total",
        "Records that a KafkaSink wrote.",
        &["namespace", "sink"],
    )
});
static FALLBACKS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_sink_fallbacks_total",
        "Records that went to spec.topic because the topic template gave no usable topic.",
        &["namespace", "sink", "outcome"],
    )
});

/// Why an event goes to `spec.topic` in spite of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fallback {
    MissingAttribute,
    IllegalName,
    Reserved,
    UnknownTopic,
    Denied,
}

impl Fallback {
    const COUNT: usize = Self::Denied as usize + 1;

    fn label(self) -> &'static str {
        match self {
            Self::MissingAttribute => "missing_attribute",
            Self::IllegalName => "illegal_name",
            Self::Reserved => "reserved",
            Self::UnknownTopic => "unknown_topic",
            Self::Denied => "denied",
        }
    }
}

/// One version of a sink, with what would be costly to find again for every event.
pub(super) struct Sink {
    pub(super) route: Arc<SinkRoute>,
    pub(super) namesakes: Namesakes,
    template: Option<TopicTemplate>,
    /// Weak, so that an idle or deleted sink keeps no connection open.
    connection: ArcSwapOption<(Weak<Connection>, Instant)>,
    records: Counter,
    fallbacks: [OnceLock<Counter>; Fallback::COUNT],
}

impl Sink {
    pub(super) fn new(route: Arc<SinkRoute>) -> Result<Self> {
        let template = route.template.as_deref().map(TopicTemplate::parse).transpose();
        let template = template
            .map_err(|error| StorageError::Unavailable(format!("the topic template: {error}")))?;
        let records = RECORDS.with_label_values(&[&route.namespace, &route.name]);
        let (namesakes, connection, fallbacks) = Default::default();
        Ok(Self { route, namesakes, template, connection, records, fallbacks })
    }

    pub(super) async fn connection(&self, pool: &Connections) -> Result<Arc<Connection>> {
        if let Some((known, asked)) = self.connection.load().as_deref()
            && asked.elapsed() < RENEWAL
            && let Some(connection) = known.upgrade()
        {
            return Ok(connection);
        }
        let connection = Box::pin(pool.get(&self.route.access)).await?;
        self.connection.store(Some(Arc::new((Arc::downgrade(&connection), Instant::now()))));
        Ok(connection)
    }

    /// The template's topic, or why there is none. Having no template needs no reason.
    pub(super) fn topic_for(&self, event: &Event) -> std::result::Result<String, Option<Fallback>> {
        let why = Cell::new(Fallback::IllegalName);
        let topic = self.template.as_ref().ok_or(None)?.render(|name| {
            let value = event.attribute(name);
            if value.is_none_or(str::is_empty) {
                why.set(Fallback::MissingAttribute);
            }
            value
        });
        topic.ok_or(Some(why.get()))
    }

    pub(super) fn count_written(&self, records: usize) {
        self.records.inc_by(records as u64);
    }

    pub(super) fn count_fallback(&self, why: Fallback) {
        let SinkRoute { namespace, name, .. } = &*self.route;
        let labelled = || FALLBACKS.with_label_values(&[namespace, name, why.label()]);
        self.fallbacks[why as usize].get_or_init(labelled).inc();
    }
}

#[cfg(test)]
mod tests {
    use switchyard_event::EventBuilder;

    use super::*;

    #[test]
    fn an_event_gets_the_templates_topic_or_the_reason_why_not() {
        let topic = |template: Option<&str>, name, value| {
            let route = SinkRoute { template: template.map(Into::into), ..SinkRoute::default() };
            let event = EventBuilder::default().attribute(name, value).build();
            Sink::new(Arc::new(route)).unwrap().topic_for(&event)
        };
        let (template, long) = (Some("metrics-{pod}"), "a".repeat(250));
        assert_eq!(topic(template, "pod", "web"), Ok("metrics-web".into()));
        assert_eq!(topic(template, "host", "web"), Err(Some(Fallback::MissingAttribute)));
        for hostile in ["../a", "a b", "{pod}", "é", &long] {
            assert_eq!(topic(template, "pod", hostile), Err(Some(Fallback::IllegalName)));
        }
        assert_eq!(topic(None, "pod", "web"), Err(None));
    }
}
