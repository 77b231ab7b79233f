//! Storage over several Kafka clusters. Events are wherever their log is placed; checkpoints,
//! journals and the election are always on the installation's own cluster, the home.

mod away;
mod home;
mod journal;
mod members;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use switchyard_model::{
    Batch, Credentials, LeaderEpoch, LogInfo, LogSpec, NewRecord, Offset, Placement, topic_of,
};
use switchyard_storage::{
    Journal, Leadership, Membership, Place, Placements, Replica, Result, Storage,
};
use tokio::sync::watch;

use crate::event_topics::{EventTopics, leader_epochs};
use crate::{Connections, KafkaConfig, KafkaStorage, Sealing, foreign_groups};
use away::{Away, Site};
use home::Home;
use journal::HomeJournal;
use members::Members;

#[derive(Clone)]
pub struct Clusters {
    home: Arc<Home>,
    away: Arc<Away>,
    placements: Placements,
    sealing: Sealing,
    /// Where every log is taken to be, whatever `placements` says.
    pinned: Option<Place>,
}

/// The clients for one place, which stay open while this is held.
enum Clients {
    Home(Arc<KafkaStorage>),
    Away(Arc<Site>),
}

impl Clients {
    fn topics(&self) -> &EventTopics {
        match self {
            Self::Home(storage) => &storage.topics,
            Self::Away(site) => &site.topics,
        }
    }

    /// A tenant should hear Kafka's reason at once, rather than of a timeout later.
    async fn reached(&self) -> Result<&EventTopics> {
        if let Self::Away(site) = self {
            site.connection.reach().await?;
        }
        Ok(self.topics())
    }
}

impl Clusters {
    /// Connects to the home cluster, as [`KafkaStorage::connect`] does, and to others on demand.
    pub async fn connect(config: KafkaConfig, connections: Connections) -> Result<Self> {
        let (home, placements) = (Home::connect(config).await?, Placements::default());
        let away = Away::new(connections, placements.clone());
        Ok(Self { home, away, placements, sealing: Sealing::default(), pinned: None })
    }

    /// This storage with keys for the journals that hold credentials.
    pub fn with_sealing(self, sealing: Sealing) -> Self {
        Self { sealing, ..self }
    }

    /// Moves to each new value as the home cluster's credentials, once Kafka accepts it.
    pub fn follow_credentials(&self, credentials: watch::Receiver<Credentials>) {
        self.home.follow(credentials);
    }

    /// Sets where another program's consumer group resumes, by partition. It must have no members.
    pub async fn commit_offsets(&self, log: &str, group: &str, offsets: &[Offset]) -> Result<()> {
        let clients = self.clients_of(log).await?;
        foreign_groups::commit(&clients.topics().cluster, topic_of(log), group, offsets).await
    }

    fn place_of(&self, log: &str) -> Result<Place> {
        self.pinned.clone().map_or_else(|| self.placements.of(log), Ok)
    }

    async fn clients_of(&self, log: &str) -> Result<Clients> {
        Ok(match self.place_of(log)? {
            None => Clients::Home(self.home.current()),
            Some(placement) => Clients::Away(self.away.site(&placement.access).await?),
        })
    }
}

#[async_trait]
impl Storage for Clusters {
    async fn ensure_log(&self, spec: &LogSpec) -> Result<LogInfo> {
        let topic = LogSpec { name: topic_of(&spec.name).into(), ..spec.clone() };
        let mut info = self.clients_of(&spec.name).await?.reached().await?.ensure(&topic).await?;
        // Its cursors and routes are at home, wherever its events are.
        info.warnings.extend(self.home.current().cluster.own_warnings().await);
        Ok(info)
    }

    async fn delete_log(&self, log: &str) -> Result<()> {
        self.clients_of(log).await?.reached().await?.delete(topic_of(log)).await?;
        self.home.current().checkpoints.forget(log).await
    }

    async fn forget_log(&self, log: &str) -> Result<()> {
        if let Ok(Some(placement)) = self.place_of(log) {
            self.away.forget(&placement.access, topic_of(log));
        }
        self.home.current().forget_log(log).await
    }

    async fn append(&self, log: &str, records: Vec<NewRecord>) -> Result<Vec<u32>> {
        self.clients_of(log).await?.topics().appender.append(topic_of(log), &records).await
    }

    async fn read(
        &self,
        log: &str,
        partition: u32,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Batch> {
        let clients = self.clients_of(log).await?;
        clients.topics().catch_up.read(topic_of(log), partition, offset, max_bytes).await
    }

    async fn bounds(&self, log: &str) -> Result<Vec<Range<Offset>>> {
        self.clients_of(log).await?.topics().bounds(topic_of(log)).await
    }

    async fn leader_epochs(&self, log: &str) -> Result<Vec<LeaderEpoch>> {
        leader_epochs(&self.clients_of(log).await?.topics().cluster, topic_of(log)).await
    }

    async fn offsets_at(&self, log: &str, timestamp: u64) -> Result<Vec<Offset>> {
        self.clients_of(log).await?.topics().cluster.offsets_at(topic_of(log), timestamp).await
    }

    async fn committed_offsets(&self, log: &str, group: &str) -> Result<BTreeMap<u32, Offset>> {
        let clients = self.clients_of(log).await?;
        foreign_groups::committed(&clients.topics().cluster, topic_of(log), group).await
    }

    async fn join(&self) -> Result<Box<dyn Membership>> {
        Ok(Box::new(Members::new(self.clone())))
    }

    async fn checkpoints(&self, log: &str) -> Result<BTreeMap<u32, Bytes>> {
        self.home.current().checkpoints(log).await
    }

    async fn journal(&self, name: &str) -> Result<Arc<dyn Journal>> {
        let journal = HomeJournal::open(self.home.clone(), name).await?;
        Ok(self.sealing.cover(Arc::new(journal), name))
    }

    async fn campaign(&self) -> Result<Leadership> {
        self.home.until_done(|storage| async move { storage.campaign().await }).await
    }

    fn join_replicas(&self, journal: &'static str) {
        self.home.join_replicas(journal);
    }

    async fn replicas(&self) -> Result<Vec<Replica>> {
        self.home.current().replicas().await
    }

    fn placements(&self) -> Placements {
        self.placements.clone()
    }

    fn placed(&self, placement: Option<&Arc<Placement>>) -> Option<Arc<dyn Storage>> {
        Some(Arc::new(Self { pinned: Some(placement.cloned()), ..self.clone() }))
    }

    async fn close(&self) {
        self.away.close();
        self.home.close().await;
    }
}
