//! The topics that hold events, on one cluster and under one credential.

use std::ops::Range;
use std::sync::Arc;

use super::appender::Appender;
use super::catch_up::CatchUp;
use super::cluster::Cluster;
use super::producer::Producer;
use super::topics;
use crate::{LogInfo, LogSpec, Offset, Result};

pub(super) struct EventTopics {
    pub(super) cluster: Arc<Cluster>,
    pub(super) appender: Arc<Appender>,
    pub(super) catch_up: Arc<CatchUp>,
}

impl EventTopics {
    pub(super) fn new(cluster: Arc<Cluster>, producer: Arc<Producer>) -> Self {
        let appender = Appender::new(cluster.clone(), producer);
        Self { appender, catch_up: CatchUp::new(cluster.clone()), cluster }
    }

    pub(super) async fn ensure(&self, spec: &LogSpec) -> Result<LogInfo> {
        let info = topics::ensure(&self.cluster, spec).await?;
        self.appender.refresh(&spec.name).await?;
        Ok(info)
    }

    pub(super) async fn delete(&self, topic: &str) -> Result<()> {
        topics::delete(&self.cluster, topic).await?;
        self.appender.forget(topic);
        self.catch_up.forget(topic);
        Ok(())
    }

    pub(super) async fn bounds(&self, topic: &str) -> Result<Vec<Range<Offset>>> {
        let partitions = self.cluster.describe(topic).await?.partitions;
        self.cluster.bounds(topic, 0..partitions).await
    }
}
