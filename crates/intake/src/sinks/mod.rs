//! Writing admitted events to a KafkaSink's topics.

mod namesakes;
mod prepared;
mod traced;

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;
use futures_util::future::join_all;
use switchyard_event::Event;
use switchyard_filter::HOPS_NOTE;
use switchyard_kafka::{Connection, Connections, foreign_record, is_denial};
use switchyard_model::{HOPS_LEFT, NewRecord, SinkRoute, Uid, may_be_same_log};
use switchyard_revisions::Routes;
use switchyard_storage::{Result, StorageError};
use switchyard_telemetry::trace;

use self::prepared::{Fallback, Sink};

const PARTITION_KEY: &str = "partitionkey";

pub struct Sinks {
    routes: Routes,
    connections: Connections,
    installation: String,
    prepared: DashMap<Uid, Arc<Sink>>,
}

/// An event that goes to `spec.topic`: its place in the batch, and why the template failed it.
type Remainder = (usize, Option<Fallback>);

impl Sinks {
    pub fn new(routes: Routes, connections: Connections, installation: &str) -> Self {
        let installation = installation.to_owned();
        Self { routes, connections, installation, prepared: DashMap::new() }
    }

    /// Returns once Kafka has all the events, those of each topic in order. After an error it may
    /// have some. `keyed_by` names the attribute that keyed them so far; else `partitionkey` does.
    pub(crate) async fn write(
        &self,
        sink: &str,
        events: &[Event],
        keyed_by: Option<&str>,
    ) -> Result<()> {
        let sink = self.prepared(sink)?;
        let Some(parent) = trace::current() else {
            return self.write_to_topics(&sink, events, keyed_by).await;
        };
        let (span, events) = traced::start(parent, &sink.route, events);
        let written = self.write_to_topics(&sink, &events, keyed_by).await;
        span.end(written.as_ref().err().map(ToString::to_string).as_deref());
        written
    }

    async fn write_to_topics(
        &self,
        sink: &Sink,
        events: &[Event],
        keyed_by: Option<&str>,
    ) -> Result<()> {
        let connection = sink.connection(&self.connections).await?;
        let mut rest = Vec::new();
        let mut by_topic = BTreeMap::<String, Vec<usize>>::new();
        for (index, event) in events.iter().enumerate() {
            match sink.topic_for(event) {
                Ok(topic) if self.connections.is_reserved(&topic) => {
                    rest.push((index, Some(Fallback::Reserved)));
                }
                Ok(topic) => by_topic.entry(topic).or_default().push(index),
                Err(why) => rest.push((index, why)),
            }
        }
        let writes = by_topic.iter().map(|(topic, chosen)| {
            let chosen = chosen.iter().map(|&index| &events[index]);
            self.write_if_possible(sink, &connection, topic, chosen, keyed_by)
        });
        let outcomes = join_all(writes).await;
        for (outcome, chosen) in outcomes.into_iter().zip(by_topic.values()) {
            if let Some(why) = outcome? {
                rest.extend(chosen.iter().map(|&index| (index, Some(why))));
            }
        }
        if rest.is_empty() {
            return Ok(());
        }
        // Boxed, or every attempt's future would have room for two writes.
        Box::pin(self.write_rest(sink, &connection, events, keyed_by, rest)).await
    }

    /// Writes to a topic that the template chose, or says why the events must fall back.
    async fn write_if_possible(
        &self,
        sink: &Sink,
        connection: &Connection,
        topic: &str,
        events: impl Iterator<Item = &Event>,
        keyed_by: Option<&str>,
    ) -> Result<Option<Fallback>> {
        if !connection.has_topic(topic).await? {
            return Ok(Some(Fallback::UnknownTopic));
        }
        if self.may_be_a_log(topic) {
            match Box::pin(self.is_a_log(sink, connection, topic)).await {
                Ok(false) => {}
                Ok(true) => return Ok(Some(Fallback::Reserved)),
                Err(error) => return fallback_for(error),
            }
        }
        let records = self.records(&sink.route, topic, events, keyed_by);
        if let Err(error) = connection.write(topic, &records).await {
            return fallback_for(error);
        }
        sink.count_written(records.len());
        Ok(None)
    }

    async fn write_rest(
        &self,
        sink: &Sink,
        connection: &Connection,
        events: &[Event],
        keyed_by: Option<&str>,
        mut rest: Vec<Remainder>,
    ) -> Result<()> {
        let topic = &sink.route.topic;
        // The controller, which knows the topic's ID, takes the route away if it is a Broker's log.
        if self.connections.is_reserved(topic) {
            return Err(StorageError::Unavailable(format!("topic {topic} is Switchyard's own")));
        }
        rest.sort_unstable_by_key(|&(index, _)| index);
        let records =
            self.records(&sink.route, topic, rest.iter().map(|it| &events[it.0]), keyed_by);
        connection.write(topic, &records).await.map_err(|error| match error {
            StorageError::NoSuchLog(_) => {
                StorageError::Unavailable(format!("topic {topic} does not exist"))
            }
            error => error,
        })?;
        sink.count_written(records.len());
        rest.into_iter().filter_map(|(_, why)| why).for_each(|why| sink.count_fallback(why));
        Ok(())
    }

    fn records<'a>(
        &self,
        route: &SinkRoute,
        topic: &str,
        events: impl Iterator<Item = &'a Event>,
        keyed_by: Option<&str>,
    ) -> Vec<NewRecord> {
        let may_come_back = self.routes.with_current(|table| table.is_source_topic(topic));
        let record = |event: &Event| {
            let key = keyed_by.filter(|name| event.attribute(name).is_some());
            // What is left of its chain goes only to a topic from which it may come back.
            let counted = event.note(HOPS_NOTE).filter(|_| may_come_back).map(|hops| {
                event.edit(|_, name| name != HOPS_LEFT).attribute(HOPS_LEFT, hops).build()
            });
            let event = counted.as_ref().unwrap_or(event);
            foreign_record(event, key.unwrap_or(PARTITION_KEY), route.structured)
        };
        events.map(record).collect()
    }

    fn may_be_a_log(&self, topic: &str) -> bool {
        self.routes.with_current(|table| table.is_reserved_topic(&self.installation, topic))
    }

    /// Tells a Broker's topic from its namesake on another cluster.
    async fn is_a_log(&self, sink: &Sink, connection: &Connection, topic: &str) -> Result<bool> {
        let table = self.routes.current();
        if let Some(is_a_log) = sink.namesakes.get(topic, table.revision) {
            return Ok(is_a_log);
        }
        let id = connection.topic_id(topic).await?;
        let mut logs = table.brokers().values().filter(|broker| broker.topic() == topic);
        let is_a_log =
            logs.any(|log| id.as_ref().is_none_or(|id| may_be_same_log(id, &log.incarnation)));
        sink.namesakes.insert(topic, table.revision, is_a_log);
        Ok(is_a_log)
    }

    /// The sink as the table has it now, so that an edit or a rotation applies to the next write.
    fn prepared(&self, uid: &str) -> Result<Arc<Sink>> {
        let prepared = &self.prepared;
        self.routes.with_current(|table| {
            let gone = || StorageError::Unavailable("the KafkaSink is gone or not ready".into());
            let route = table.sinks().get(uid).ok_or_else(gone)?;
            if let Some(sink) = prepared.get(uid).filter(|sink| Arc::ptr_eq(&sink.route, route)) {
                return Ok(sink.clone());
            }
            let sink = Arc::new(Sink::new(route.clone())?);
            prepared.insert(route.uid.clone(), sink.clone());
            if prepared.len() > table.sinks().len() {
                prepared.retain(|uid, _| table.sinks().contains_key(uid));
            }
            Ok(sink)
        })
    }
}

fn fallback_for(error: StorageError) -> Result<Option<Fallback>> {
    match error {
        StorageError::NoSuchLog(_) => Ok(Some(Fallback::UnknownTopic)),
        error if is_denial(&error) => Ok(Some(Fallback::Denied)),
        error => Err(error),
    }
}
