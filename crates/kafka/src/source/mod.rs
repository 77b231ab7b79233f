//! Reading other people's topics as a member of their consumer group, which holds the offsets.

mod bookmark;
mod claim;
mod fetchers;
mod offsets;
mod steward;
mod topic_ids;

use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

use switchyard_storage::Result;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::client::threads::blocking;
use crate::connection::Connection;
use crate::group::member::Member;
pub use claim::{PartitionClaim, RawBatch};
pub use fetchers::SourceFetchers;
use steward::Steward;

/// How long to wait for Kafka to take the last offsets and hear that we have left.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(4);

/// This process's place in one source's group.
pub struct SourceMember {
    /// Holds at most one claim for each partition.
    claims: mpsc::UnboundedReceiver<PartitionClaim>,
    thread: Thread,
    staying: DropGuard,
    left: CancellationToken,
    /// Keeps the connection in its pool.
    _connection: Arc<Connection>,
}

impl SourceMember {
    pub async fn join(
        connection: Arc<Connection>,
        fetchers: &SourceFetchers,
        topics: Vec<String>,
        group: String,
    ) -> Result<Self> {
        // librdkafka would take a name that starts with ^ as a pattern.
        topics.iter().try_for_each(|topic| connection.check_topic(topic))?;
        let cluster = connection.cluster.clone();
        let lease = fetchers.lease(&cluster, &topics).await?;
        blocking(move || {
            let member = Member::new(&cluster.config, &group)?;
            let (granter, claims) = mpsc::unbounded_channel();
            let (leaving, left) = (cluster.threads.closing.child_token(), CancellationToken::new());
            let (staying, on_leaving) = (leaving.clone().drop_guard(), left.clone().drop_guard());
            let steward = Steward::new(member, cluster.clone(), lease, group.into(), granter);
            let thread = cluster.threads.spawn("kafka-source", move || {
                steward.run(&topics, &leaving);
                drop(on_leaving);
            })?;
            Ok(Self { claims, thread, staying, left, _connection: connection })
        })
        .await
    }

    /// The next partition given to this process. Safe to cancel. `None` once the group has let
    /// this member go; it must then join again.
    pub async fn next_claim(&mut self) -> Option<PartitionClaim> {
        self.claims.recv().await
    }

    /// Revokes every claim. The group is left once they are dropped, which `released` waits for.
    pub async fn leave(self, released: impl Future<Output = ()>) {
        let Self { claims, thread, staying, left, _connection } = self;
        drop((claims, staying));
        thread.unpark();
        released.await;
        let _ = timeout(FAREWELL_TIMEOUT, left.cancelled()).await;
    }
}
