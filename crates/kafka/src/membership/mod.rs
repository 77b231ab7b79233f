//! Sharing partitions through a consumer group.

mod owner;
mod subscription;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

use async_trait::async_trait;
use switchyard_model::{Batch, Offset, Placement, Position, Record};
use switchyard_storage::{Found, Grant, HeadReader, Membership, Result};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::checkpoints::CheckpointTopic;
use crate::cluster::Cluster;
use crate::group::Member;
use crate::records;
use crate::tail::{CheckedTail, Chunk, Tails};
use crate::threads::blocking;
use owner::Owner;

/// How long to wait for Kafka to hear that we have left.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(3);

/// Logs and their partition counts.
type Logs = BTreeMap<String, u32>;

/// Which group to join.
#[derive(Clone, Copy)]
pub(crate) enum Group<'a> {
    Home,
    /// Each Secret has its own, since a group's leader must see the topics of all its members,
    /// and one member's drain holds up the others. Its name outlasts a rotation.
    Away(&'a Placement),
}

impl Group<'_> {
    fn suffix(self) -> String {
        match self {
            Self::Home => "dispatcher".into(),
            Self::Away(Placement { secret: None, .. }) => "dispatcher.anonymous".into(),
            Self::Away(Placement { secret: Some((namespace, name)), .. }) => {
                format!("dispatcher.{namespace}.{name}")
            }
        }
    }
}

pub(crate) struct GroupMembership {
    /// Dropping it tells the thread to leave.
    logs: watch::Sender<Logs>,
    /// Holds at most one grant for each partition.
    grants: mpsc::UnboundedReceiver<Grant>,
    thread: Thread,
    drained: CancellationToken,
    left: CancellationToken,
}

impl GroupMembership {
    pub(crate) async fn join(
        cluster: &Arc<Cluster>,
        group: Group<'_>,
        checkpoints: Arc<CheckpointTopic>,
    ) -> Result<Self> {
        let heads = Tails::start(cluster, records::decode).await?;
        let (name, cluster) = (cluster.config.own_name(&group.suffix()), cluster.clone());
        let lever = matches!(group, Group::Home).then(|| checkpoints.name().to_owned());
        blocking(move || {
            let member = Member::new(&cluster.config, &name)?;
            let (logs, followed) = watch::channel(Logs::new());
            let (granter, grants) = mpsc::unbounded_channel();
            let (drained, left) = (CancellationToken::new(), CancellationToken::new());
            let (on_draining, on_leaving) =
                (drained.clone().drop_guard(), left.clone().drop_guard());
            let mut owner = Owner::new(member, lever, heads, checkpoints, granter);
            let closing = cluster.threads.closing.clone();
            let thread = cluster.threads.spawn("kafka-group", move || {
                owner.run(followed, &closing);
                drop(on_draining);
                drop(owner);
                drop(on_leaving);
            })?;
            Ok(Self { logs, grants, thread, drained, left })
        })
        .await
    }
}

#[async_trait]
impl Membership for GroupMembership {
    fn follow(&mut self, logs: Logs) {
        if *self.logs.borrow() != logs {
            self.logs.send_replace(logs);
            self.thread.unpark();
        }
    }

    async fn next_grant(&mut self) -> Grant {
        while let Some(grant) = self.grants.recv().await {
            if !grant.revoked.is_cancelled() && self.logs.borrow().contains_key(&grant.log) {
                return grant;
            }
        }
        std::future::pending().await
    }

    async fn leave(self: Box<Self>) {
        let Self { logs, grants, thread, drained, left } = *self;
        drop((logs, grants));
        thread.unpark();
        let _ = timeout(Grant::RELEASE_DEADLINE, drained.cancelled()).await;
        let _ = timeout(FAREWELL_TIMEOUT, left.cancelled()).await;
    }
}

#[async_trait]
impl HeadReader for CheckedTail<Record> {
    async fn read_from(&mut self, offset: Offset) -> Result<Batch> {
        Ok(batch(self.read_unchecked(offset).await?))
    }

    async fn read_checked(&mut self, position: Position) -> Result<Found<Batch>> {
        Ok(match self.read(position).await? {
            Found::Records(chunk) => Found::Records(batch(chunk)),
            Found::Cut(cut) => Found::Cut(cut),
        })
    }
}

fn batch(Chunk { start, next, items, last }: Chunk<Record>) -> Batch {
    Batch { start, next, records: items, epoch: last.map(|last| last.epoch) }
}
