//! One cluster and credential: questions about its topics, and the clients that ask them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigSource, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset as Position, TopicPartitionList};
use switchyard_model::Offset;
use switchyard_storage::{Result, StorageError};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::config::{KafkaConfig, REQUEST_TIMEOUT, Role, is_topic_name};
use crate::diagnostics::{Diagnostics, bad_client, closed, failure, refusal, timed_out};
use crate::ffi::{self, Authenticated, Description};
use crate::group_client::GroupClient;
use crate::reach::{Patience, probe_topic, reach};
use crate::threads::{DropAside, Threads, detached};
use crate::topics::OwnTopics;

/// Blocking questions in progress at once. Each takes a thread.
const MAX_QUERIES: usize = 8;
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub(crate) struct Cluster {
    pub(crate) config: KafkaConfig,
    pub(crate) threads: Threads,
    pub(crate) groups: Arc<GroupClient>,
    /// Only on the installation's own connection.
    own_topics: Option<OwnTopics>,
    clients: Mutex<Option<Arc<DropAside<Clients>>>>,
    queries: Arc<Semaphore>,
    /// Only our own topics, of which there are few.
    expected: Mutex<BTreeMap<String, Instant>>,
}

pub(crate) struct Clients {
    pub(crate) admin: Authenticated<AdminClient<Diagnostics>>,
    pub(crate) query: Authenticated<BaseConsumer<Diagnostics>>,
}

/// A topic's configuration.
#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) effective: BTreeMap<String, String>,
    /// Those set on the topic itself.
    pub(crate) overrides: BTreeMap<String, String>,
}

impl Cluster {
    /// To the installation's own cluster, which may not be up yet. Checks the `NAME.*` topics.
    pub(crate) async fn connect(config: KafkaConfig) -> Result<Self> {
        let mut cluster = Self::connect_with(config, Patience::AT_START).await?;
        cluster.own_topics = Some(OwnTopics::check(&cluster).await?);
        Ok(cluster)
    }

    /// How the installation's own topics may lose the cursors and routes of every Broker.
    pub(crate) async fn own_warnings(&self) -> Vec<String> {
        let Some(own_topics) = &self.own_topics else { return Vec::new() };
        own_topics.warnings(self).await
    }

    /// Fails as soon as the login is refused or every bootstrap server has failed.
    pub(crate) async fn connect_at_once(config: KafkaConfig) -> Result<Self> {
        Self::connect_with(config, Patience::NONE).await
    }

    async fn connect_with(config: KafkaConfig, patience: Patience) -> Result<Self> {
        config.check()?;
        detached(move || {
            let clients = Clients::new(&config)?;
            reach(&clients, &config, patience)?;
            Ok(Self {
                groups: GroupClient::new(&config),
                config,
                own_topics: None,
                threads: Threads::default(),
                clients: Mutex::new(Some(Arc::new(DropAside::new(clients)))),
                queries: Arc::new(Semaphore::new(MAX_QUERIES)),
                expected: Mutex::default(),
            })
        })
        .await
    }

    /// Whether the cluster still answers.
    pub(crate) async fn reach(&self) -> Result<()> {
        let (clients, config) = (self.clients()?, self.config.clone());
        let turn = self.queries.clone().acquire_owned().await.map_err(|_| closed())?;
        detached(move || {
            let _turn = turn;
            reach(&clients, &config, Patience::ONE_RECONNECT)
        })
        .await
    }

    pub(crate) fn clients(&self) -> Result<Arc<DropAside<Clients>>> {
        self.clients.lock().clone().ok_or_else(closed)
    }

    pub(crate) fn disconnect(&self) {
        self.clients.lock().take();
        self.groups.disconnect();
    }

    /// Runs a blocking question about `topic` when its turn comes.
    pub(crate) async fn query<T: Send + 'static>(
        &self,
        topic: &str,
        ask: impl FnOnce(&BaseConsumer<Diagnostics>, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !is_topic_name(topic) {
            return Err(StorageError::NoSuchLog(topic.into()));
        }
        let (clients, name) = (self.clients()?, topic.to_owned());
        let answer = async {
            let turn = self.queries.clone().acquire_owned().await.map_err(|_| closed())?;
            detached(move || {
                let _turn = turn;
                clients.serve_events();
                ask(&clients.query, &name)
            })
            .await
        };
        timeout(REQUEST_TIMEOUT, answer).await.map_err(|_| timed_out("asking about", topic))?
    }

    pub(crate) async fn describe(&self, topic: &str) -> Result<Description> {
        loop {
            let answer = self.query(topic, |query, topic| {
                ffi::describe_topic(query.client(), topic, REQUEST_TIMEOUT)
                    .map_err(|code| refusal("describing", topic, code))
            });
            match answer.await {
                Err(StorageError::NoSuchLog(_)) if self.expects(topic) => sleep(RETRY_PAUSE).await,
                answer => return answer,
            }
        }
    }

    /// For a while, a node that does not know this topic is taken to lag behind the others.
    pub(crate) fn expect(&self, topic: &str) {
        self.expected.lock().insert(topic.into(), Instant::now() + REQUEST_TIMEOUT);
    }

    fn expects(&self, topic: &str) -> bool {
        self.expected.lock().get(topic).is_some_and(|&until| Instant::now() < until)
    }

    /// Empty if Kafka will not say, as when we may use the topic but not see its configuration.
    pub(crate) async fn settings(&self, topic: &str) -> Result<Settings> {
        let (clients, resources) = (self.clients()?, [ResourceSpecifier::Topic(topic)]);
        let resources = clients.admin.describe_configs(&resources, &admin_options()).await;
        let resources = resources.map_err(|error| failure("describing", topic, &error))?;
        let mut settings = Settings::default();
        for entry in resources.into_iter().flatten().flat_map(|resource| resource.entries) {
            let Some(value) = entry.value else { continue };
            if entry.source == ConfigSource::DynamicTopic {
                settings.overrides.insert(entry.name.clone(), value.clone());
            }
            settings.effective.insert(entry.name, value);
        }
        Ok(settings)
    }

    pub(crate) async fn bounds(
        &self,
        topic: &str,
        partitions: Range<u32>,
    ) -> Result<Vec<Range<Offset>>> {
        // Starts first: both only rise, so no start is past its end.
        let starts = self.offsets(topic, partitions.clone(), Position::Beginning).await?;
        let ends = self.offsets(topic, partitions, Position::End).await?;
        let range = |(start, end): (Option<Offset>, Option<Offset>)| Some(start?..end?.max(start?));
        let bounds: Option<_> = starts.into_iter().zip(ends).map(range).collect();
        bounds.ok_or_else(|| refusal("listing offsets of", topic, Code::OffsetNotAvailable))
    }

    /// The bounds of a partition that may not exist.
    pub(crate) async fn partition_bounds(
        &self,
        topic: &str,
        partition: u32,
    ) -> Result<Range<Offset>> {
        self.check_partition(topic, partition).await?;
        Ok(self.bounds(topic, partition..partition + 1).await?.pop().unwrap_or_default())
    }

    pub(crate) async fn check_partition(&self, topic: &str, partition: u32) -> Result<()> {
        if partition < self.describe(topic).await?.partitions {
            return Ok(());
        }
        Err(StorageError::Invalid(format!("log {topic} has no partition {partition}")))
    }

    pub(crate) async fn offsets_at(&self, topic: &str, timestamp: u64) -> Result<Vec<Offset>> {
        let partitions = 0..self.describe(topic).await?.partitions;
        // Ends first, or a record appended between the two questions would be skipped.
        let bounds = self.bounds(topic, partitions.clone()).await?;
        let time = Position::Offset(i64::try_from(timestamp).unwrap_or(i64::MAX));
        let found = self.offsets(topic, partitions, time).await?;
        Ok(found.into_iter().zip(bounds).map(|(found, range)| found.unwrap_or(range.end)).collect())
    }

    /// Asks each leader once for all its partitions, and again while leaders are changing.
    async fn offsets(
        &self,
        topic: &str,
        partitions: Range<u32>,
        at: Position,
    ) -> Result<Vec<Option<Offset>>> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        loop {
            let (partitions, probe) = (partitions.clone(), probe_topic(&self.config));
            let ask = move |query: &BaseConsumer<_>, topic: &str| {
                // The controller, which alone is asked to describe topics, may have changed.
                let find_nodes =
                    |_: &_| drop(query.fetch_metadata(Some(&probe), Duration::from_secs(1)));
                list_offsets(query, topic, partitions, at).inspect_err(find_nodes)
            };
            let error = match self.query(topic, ask).await {
                Ok(offsets) => return Ok(offsets),
                Err(error) => error,
            };
            if Instant::now() >= deadline {
                return Err(StorageError::Unavailable(error.to_string()));
            }
            // A leader that is still starting also calls its partition unknown. This brings the
            // client's idea of the leaders up to date too.
            self.describe(topic).await?;
            sleep(RETRY_PAUSE).await;
        }
    }
}

impl Clients {
    fn new(config: &KafkaConfig) -> Result<Self> {
        let admin = config.client(Role::Admin).create_with_context(Diagnostics::default());
        let query = config.client(Role::Query).create_with_context(Diagnostics::default());
        Ok(Self { admin: admin.map_err(bad_client)?, query: query.map_err(bad_client)? })
    }

    pub(crate) fn diagnostics(&self) -> &Diagnostics {
        self.query.context()
    }

    pub(crate) fn serve_events(&self) {
        ffi::discard_events(self.admin.inner());
        // A poll ends at each log line, so one is not enough to tell that none is left.
        for _ in 0..16 {
            self.query.poll(Duration::ZERO);
        }
    }
}

pub(crate) fn admin_options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .operation_timeout(Some(REQUEST_TIMEOUT))
}

fn list_offsets(
    query: &BaseConsumer<Diagnostics>,
    topic: &str,
    partitions: Range<u32>,
    at: Position,
) -> Result<Vec<Option<Offset>>> {
    let ask = || -> KafkaResult<_> {
        let mut list = TopicPartitionList::with_capacity(partitions.len());
        for partition in partitions.clone() {
            list.add_partition(topic, partition.cast_signed()).set_offset(at)?;
        }
        let answer = query.offsets_for_times(list, REQUEST_TIMEOUT)?;
        let mut elements = answer.elements();
        elements.sort_by_key(|element| element.partition());
        let offset = |position| match position {
            Position::Offset(offset) => Offset::try_from(offset).ok(),
            _ => None,
        };
        elements.iter().map(|element| element.error().map(|()| offset(element.offset()))).collect()
    };
    ask().map_err(|error| failure("listing offsets of", topic, &error))
}
