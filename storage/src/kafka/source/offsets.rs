//! Fixing where a source's group starts.

use std::collections::BTreeMap;

use crate::kafka::{Connection, foreign_groups};
use crate::{Offset, Result};

impl Connection {
    /// Makes sure that the group will get every record written from now on. A partition with no
    /// offset is read from its beginning, so unless `earliest` each of those gets its end. Kafka
    /// refuses that while the group has members.
    pub async fn initialize_group(
        &self,
        topics: &[String],
        group: &str,
        earliest: bool,
    ) -> Result<()> {
        self.reach().await?;
        for topic in topics {
            let committed = foreign_groups::committed(&self.cluster, topic, group).await?;
            if earliest {
                continue;
            }
            let partitions = self.cluster.describe(topic).await?.partitions;
            let ends = (0..).zip(self.cluster.bounds(topic, 0..partitions).await?);
            let missing: BTreeMap<u32, Offset> = ends
                .filter(|(partition, _)| !committed.contains_key(partition))
                .map(|(partition, bounds)| (partition, bounds.end))
                .collect();
            if !missing.is_empty() {
                foreign_groups::commit_some(&self.cluster, topic, group, &missing).await?;
            }
        }
        Ok(())
    }
}
