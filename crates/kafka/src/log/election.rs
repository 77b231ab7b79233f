//! The leader is the member of a group that owns the only partition of a topic.

use std::time::{Duration, Instant};

use switchyard_storage::{Leadership, Result};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::client::config::SESSION_TIMEOUT;
use crate::client::errors::closed;
use crate::cluster::Cluster;
use crate::group::{GroupEvent, GroupMember, Handler, Partition};
use crate::topics;

const CANDIDATE_TICK: Duration = Duration::from_millis(100);
const LEADER_TICK: Duration = Duration::from_millis(50);
const RENEWAL_PERIOD: Duration = Duration::from_millis(500);

pub(crate) async fn campaign(cluster: &Cluster) -> Result<Leadership> {
    let name = cluster.config.own_name("leader");
    topics::ensure_own(cluster, &name, &[]).await?;
    let session = cluster.config.option("session.timeout.ms").and_then(|ms| ms.parse().ok());
    let session = session.map_or(SESSION_TIMEOUT, Duration::from_millis);
    let (partition, closing) = ((name.clone(), 0), cluster.threads.closing.clone());
    let (elected, outcome) = oneshot::channel();
    let work = move |member: &mut GroupMember| {
        let has_won = |member: &GroupMember| member.assigned().any(|(it, _)| *it == partition);
        let has_given_up = || elected.is_closed() || closing.is_cancelled();
        member.consumer.subscribe(&[&partition.0]);
        member.run(&mut |member: &mut GroupMember| {
            (!has_won(member) && !has_given_up()).then_some(CANDIDATE_TICK)
        });
        if has_given_up() {
            return;
        }
        let (lost, stop) = (closing.child_token(), closing.child_token());
        drop(elected.send(Leadership { lost: lost.clone(), resign: stop.clone().drop_guard() }));
        let (lease, now) = (session.saturating_sub(RENEWAL_PERIOD), Instant::now());
        member.run(&mut Leader { partition, lease, renewed: now, asked: now, stop });
        // Before the member leaves the group and so lets another lead.
        lost.cancel();
    };
    GroupMember::spawn(cluster, "kafka-election", &name, work).await?;
    outcome.await.map_err(|_| closed())
}

/// Stops when the lead may be gone. The coordinator takes a commit only from a live member and
/// counts it as a heartbeat, so each one proves the session good for a while from when it was sent.
struct Leader {
    partition: Partition,
    lease: Duration,
    /// When the last accepted commit was sent.
    renewed: Instant,
    /// When the last commit was sent.
    asked: Instant,
    stop: CancellationToken,
}

impl Handler for Leader {
    fn on_event(&mut self, event: &GroupEvent) {
        match event {
            GroupEvent::Revoked(gone) | GroupEvent::Lost(gone)
                if gone.contains(&self.partition) =>
            {
                self.stop.cancel();
            }
            GroupEvent::Committed(true) => self.renewed = self.asked,
            _ => {}
        }
    }

    /// No other member may lead until this one has stepped down and left.
    fn is_draining(&self, partition: &Partition) -> bool {
        *partition == self.partition
    }

    fn turn(&mut self, member: &mut GroupMember) -> Option<Duration> {
        if self.stop.is_cancelled() || self.renewed.elapsed() >= self.lease {
            return None;
        }
        if !member.is_committing() && self.asked.elapsed() >= RENEWAL_PERIOD {
            self.asked = Instant::now();
            member.commit([(&self.partition, 0, String::new())]);
        }
        Some(LEADER_TICK)
    }
}
