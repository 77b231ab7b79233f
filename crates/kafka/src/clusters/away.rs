//! The clients for logs that have a cluster or credentials of their own.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use switchyard_model::Access;
use switchyard_storage::{Placements, Result};
use tokio::time::sleep;

use crate::event_topics::EventTopics;
use crate::{Connection, Connections};

/// How often sites that no log is placed on are dropped.
const PRUNING_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct Away {
    connections: Connections,
    /// Each holds one of the pool's connections, so the pool's limit is also theirs.
    sites: RwLock<HashMap<Access, Arc<Site>>>,
}

pub(super) struct Site {
    pub(super) topics: EventTopics,
    pub(super) connection: Arc<Connection>,
}

impl Away {
    pub(super) fn new(connections: Connections, placements: Placements) -> Arc<Self> {
        let away = Arc::new(Self { connections, sites: RwLock::default() });
        tokio::spawn(prune(Arc::downgrade(&away), placements));
        away
    }

    pub(super) async fn site(&self, access: &Access) -> Result<Arc<Site>> {
        let known = self.sites.read().get(access).cloned();
        match known {
            Some(site) => Ok(site),
            // Boxed, as this rare path would add to the size of every append's future.
            None => Box::pin(self.open(access)).await,
        }
    }

    pub(super) fn forget(&self, access: &Access, topic: &str) {
        if let Some(site) = self.sites.read().get(access) {
            site.topics.appender.forget(topic);
        }
    }

    pub(super) fn close(&self) {
        self.sites.write().drain().for_each(|(_, site)| site.topics.catch_up.close());
    }

    async fn open(&self, access: &Access) -> Result<Arc<Site>> {
        let connection = self.connections.get(access).await?;
        let producer = connection.producer().await?;
        let mut sites = self.sites.write();
        let site = sites.entry(access.clone()).or_insert_with(|| {
            let topics = EventTopics::new(connection.cluster.clone(), producer);
            Arc::new(Site { topics, connection })
        });
        Ok(site.clone())
    }
}

async fn prune(away: Weak<Away>, placements: Placements) {
    loop {
        sleep(PRUNING_PERIOD).await;
        let Some(away) = away.upgrade() else { return };
        let mut sites = away.sites.write();
        sites.retain(|access, site| Arc::strong_count(site) > 1 || placements.uses(access));
    }
}
