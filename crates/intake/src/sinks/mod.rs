//! Writing admitted events to a KafkaSink's topics.

mod namesakes;
mod prepared;
mod traced;

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;
use futures_util::future::join_all;
use switchyard_event::Event;
use switchyard_kafka::{Connection, Connections, foreign_record, is_denial};
use switchyard_model::{HOPS_LEFT, NewRecord, SinkRoute, Uid, may_be_same_log};
use switchyard_revisions::Routes;
use switchyard_storage::{Result, StorageError};
use switchyard_telemetry::trace;

use self::prepared::{Fallback, Sink};

const PARTITION_KEY: &str = "partitionkey";

/// An event on its way to a sink.
pub struct Outbound<'a> {
    pub event: &'a Event,
    /// The attribute that keyed it so far. Without one, `partitionkey` does.
    pub keyed_by: Option<&'a str>,
    /// What is left of its chain. It is written only to a topic from which it may come back.
    pub hops_left: Option<&'a str>,
}

#[derive(Clone)]
pub struct Sinks(Arc<Shared>);

struct Shared {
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
        Self(Arc::new(Shared { routes, connections, installation, prepared: DashMap::new() }))
    }

    /// Returns once Kafka has all the events, those of each topic in order. After an error it may
    /// have some.
    pub async fn write(&self, sink: &str, events: &[Outbound<'_>]) -> Result<()> {
        match trace::current() {
            Some(parent) => Box::pin(self.write_traced(parent, sink, events)).await,
            None => self.write_to_topics(sink, events).await,
        }
    }

    async fn write_to_topics(&self, sink: &str, events: &[Outbound<'_>]) -> Result<()> {
        let sink = self.prepared(sink)?;
        let connection = sink.connection(&self.0.connections).await?;
        let mut rest = Vec::new();
        let mut by_topic = BTreeMap::<String, Vec<usize>>::new();
        for (index, outbound) in events.iter().enumerate() {
            match sink.topic_for(outbound.event) {
                Ok(topic) if self.0.connections.is_reserved(&topic) => {
                    rest.push((index, Some(Fallback::Reserved)));
                }
                Ok(topic) => by_topic.entry(topic).or_default().push(index),
                Err(why) => rest.push((index, why)),
            }
        }
        let writes = by_topic.iter().map(|(topic, chosen)| {
            self.write_if_possible(&sink, &connection, topic, events, chosen)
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
        Box::pin(self.write_rest(&sink, &connection, events, rest)).await
    }

    /// Writes to a topic that the template chose, or says why the events must fall back.
    async fn write_if_possible(
        &self,
        sink: &Sink,
        connection: &Connection,
        topic: &str,
        events: &[Outbound<'_>],
        chosen: &[usize],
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
        let records = self.records(&sink.route, topic, chosen.iter().map(|&it| &events[it]));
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
        events: &[Outbound<'_>],
        mut rest: Vec<Remainder>,
    ) -> Result<()> {
        let topic = &sink.route.topic;
        // The controller, which knows the topic's ID, takes the route away if it is a Broker's log.
        if self.0.connections.is_reserved(topic) {
            return Err(StorageError::Unavailable(format!("topic {topic} is Switchyard's own")));
        }
        rest.sort_unstable_by_key(|&(index, _)| index);
        let records = self.records(&sink.route, topic, rest.iter().map(|it| &events[it.0]));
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
        events: impl Iterator<Item = &'a Outbound<'a>>,
    ) -> Vec<NewRecord> {
        let may_come_back = self.0.routes.with_current(|table| table.is_source_topic(topic));
        let record = |&Outbound { event, keyed_by, hops_left }: &Outbound<'_>| {
            let key = keyed_by.filter(|name| event.attribute(name).is_some());
            let counted = hops_left.filter(|_| may_come_back).map(|hops| {
                event.edit(|_, name| name != HOPS_LEFT).attribute(HOPS_LEFT, hops).build()
            });
            let event = counted.as_ref().unwrap_or(event);
            foreign_record(event, key.unwrap_or(PARTITION_KEY), route.structured)
        };
        events.map(record).collect()
    }

    fn may_be_a_log(&self, topic: &str) -> bool {
        self.0.routes.with_current(|table| table.is_reserved_topic(&self.0.installation, topic))
    }

    /// Tells a Broker's topic from its namesake on another cluster.
    async fn is_a_log(&self, sink: &Sink, connection: &Connection, topic: &str) -> Result<bool> {
        let table = self.0.routes.current();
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
        let prepared = &self.0.prepared;
        self.0.routes.with_current(|table| {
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
