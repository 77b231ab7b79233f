//! Turns a group's assignments into claims, and their progress into commits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::claim::{ClaimContext, PartitionClaim, Progress};
use super::committed::CommittedOffset;
use crate::group::{GroupEvent, GroupMember, Handler, Partition};

const TICK: Duration = Duration::from_millis(250);
const COMMIT_PERIOD: Duration = Duration::from_millis(750);
/// The pause between tries at a released partition's last commit, and how long they go on.
const LAST_COMMIT_PAUSE: Duration = Duration::from_millis(100);
const LAST_COMMIT_PATIENCE: Duration = Duration::from_secs(3);

/// A member that loses its partitions stops at once, since librdkafka does not always join again.
pub(super) struct ClaimHandler {
    context: Arc<ClaimContext>,
    /// `None` once the member is on its way out.
    sender: Option<UnboundedSender<PartitionClaim>>,
    leaving: CancellationToken,
    held: HashMap<Partition, Held>,
    /// The partitions may be another member's, whose offsets must not be overwritten.
    lost: bool,
    last_commit: Option<Instant>,
}

#[derive(Default)]
struct Held {
    progress: Arc<Mutex<Progress>>,
    /// The offset that the group has, or is being sent.
    sent: Option<CommittedOffset>,
    released_at: Option<Instant>,
}

impl Handler for ClaimHandler {
    fn on_event(&mut self, event: &GroupEvent) {
        match event {
            GroupEvent::Lost(_) => self.lost = true,
            GroupEvent::Committed(false) => self.send_all_again(),
            _ => {}
        }
    }

    fn release(&mut self, member: &mut GroupMember) {
        if !self.lost {
            self.commit(member);
        }
    }

    fn is_draining(&self, partition: &Partition) -> bool {
        self.held.contains_key(partition)
    }

    /// A claim that outlasts the deadline commits nothing more.
    fn on_handed_over(&mut self, partitions: &[Partition]) {
        self.held.retain(|partition, _| !partitions.contains(partition));
    }

    fn turn(&mut self, member: &mut GroupMember) -> Option<Duration> {
        if self.lost || self.leaving.is_cancelled() {
            self.sender = None;
            if !member.drain() || self.lost || self.held.is_empty() {
                return None;
            }
        }
        self.send_claims(member);
        let releasing = self.held.values().any(|held| held.released_at.is_some());
        Some(if releasing { LAST_COMMIT_PAUSE } else { TICK })
    }
}

impl ClaimHandler {
    pub(super) fn new(
        context: ClaimContext,
        sender: UnboundedSender<PartitionClaim>,
        leaving: CancellationToken,
    ) -> Self {
        let (context, sender) = (Arc::new(context), Some(sender));
        Self { context, sender, leaving, held: HashMap::new(), lost: false, last_commit: None }
    }

    /// Sends the offsets that have moved, and forgets released partitions that the group has.
    fn commit(&mut self, member: &mut GroupMember) {
        let mut period = COMMIT_PERIOD;
        self.held.retain(|_, held| {
            let Progress { settled, released } = *held.progress.lock();
            if !released {
                return true;
            }
            period = LAST_COMMIT_PAUSE;
            let since = held.released_at.get_or_insert_with(Instant::now);
            (member.is_committing() || settled != held.sent)
                && since.elapsed() < LAST_COMMIT_PATIENCE
        });
        if member.is_committing() || self.last_commit.is_some_and(|last| last.elapsed() < period) {
            return;
        }
        let moved = self.held.iter_mut().filter_map(|(partition, held)| {
            let settled = held.progress.lock().settled?;
            (held.sent.replace(settled) != Some(settled))
                .then(|| (partition, settled.offset, settled.metadata()))
        });
        let moved: Vec<_> = moved.collect();
        if moved.is_empty() {
            return;
        }
        if !member.commit(moved) {
            self.send_all_again();
        }
        self.last_commit = Some(Instant::now());
    }

    fn send_all_again(&mut self) {
        self.held.values_mut().for_each(|held| held.sent = None);
    }

    fn send_claims(&mut self, member: &GroupMember) {
        let Some(sender) = self.sender.as_ref().filter(|it| !it.is_closed()) else { return };
        for (partition, revoked) in member.assigned() {
            if !self.held.contains_key(partition) {
                let progress = self.held.entry(partition.clone()).or_default().progress.clone();
                let (context, revoked) = (self.context.clone(), revoked.child_token());
                // If nobody receives it, dropping the claim releases it.
                let _ =
                    sender.send(PartitionClaim::new(context, partition.clone(), revoked, progress));
            }
        }
    }
}
