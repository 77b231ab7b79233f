//! The thread that turns a group's assignments into claims, and their progress into commits.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::thread::park_timeout;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use switchyard_storage::Grant;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::bookmark::Bookmark;
use super::claim::{Origin, PartitionClaim, Progress};
use super::fetchers::Lease;
use super::topic_ids::TopicIds;
use crate::cluster::Cluster;
use crate::group::member::{GroupEvent, Member, Partition};

const TICK: Duration = Duration::from_millis(250);
const COMMIT_PERIOD: Duration = Duration::from_millis(750);
/// The pause between tries at a released partition's last commit, and how long they go on.
const LAST_COMMIT_PAUSE: Duration = Duration::from_millis(100);
const LAST_COMMIT_PATIENCE: Duration = Duration::from_secs(3);

/// Dropping it leaves the group.
pub(super) struct Steward {
    member: Member,
    origin: Arc<Origin>,
    /// `None` once the member is on its way out.
    granter: Option<UnboundedSender<PartitionClaim>>,
    assigned: BTreeSet<Partition>,
    held: HashMap<Partition, Held>,
    /// Partitions that the group is waiting for, and when it may stop waiting.
    handing_over: Option<(Vec<Partition>, Instant)>,
    /// The partitions may be another member's, whose offsets must not be overwritten.
    lost: bool,
    committing: bool,
    last_commit: Option<Instant>,
}

struct Held {
    revoked: CancellationToken,
    progress: Arc<Mutex<Progress>>,
    /// The offset that the group has, or is being sent.
    sent: Option<Bookmark>,
    released_at: Option<Instant>,
}

impl Steward {
    pub(super) fn new(
        member: Member,
        cluster: Arc<Cluster>,
        lease: Lease,
        group: Arc<str>,
        granter: UnboundedSender<PartitionClaim>,
    ) -> Self {
        Self {
            member,
            origin: Arc::new(Origin { cluster, lease, group, topic_ids: TopicIds::default() }),
            granter: Some(granter),
            assigned: BTreeSet::new(),
            held: HashMap::new(),
            handing_over: None,
            lost: false,
            committing: false,
            last_commit: None,
        }
    }

    /// A member that loses its partitions ends too: librdkafka does not always join again.
    pub(super) fn run(mut self, topics: &[String], leaving: &CancellationToken) {
        self.member.wake_this_thread();
        self.member.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>());
        while !leaving.is_cancelled() && !self.lost {
            self.wait();
            self.turn();
        }
        self.granter = None;
        self.held.values().for_each(|held| held.revoked.cancel());
        let deadline = Instant::now() + Grant::RELEASE_DEADLINE;
        while !self.held.is_empty() && !self.lost && Instant::now() < deadline {
            self.wait();
            self.turn();
        }
    }

    fn wait(&self) {
        let releasing = self.held.values().any(|held| held.released_at.is_some());
        park_timeout(if releasing { LAST_COMMIT_PAUSE } else { TICK });
    }

    fn turn(&mut self) {
        self.handle_events();
        if !self.lost {
            self.commit();
            self.hand_over();
            self.grant();
        }
    }

    fn handle_events(&mut self) {
        for event in self.member.events() {
            match event {
                GroupEvent::Assigned(partitions) => self.assigned.extend(partitions),
                GroupEvent::Lost(_) => self.lost = true,
                GroupEvent::Revoked(partitions) => {
                    for partition in &partitions {
                        self.assigned.remove(partition);
                        self.held.get(partition).inspect(|held| held.revoked.cancel());
                    }
                    let deadline = Instant::now() + Grant::RELEASE_DEADLINE;
                    self.handing_over = Some((partitions, deadline));
                }
                GroupEvent::Committed(taken) => {
                    self.committing = false;
                    if !taken {
                        self.held.values_mut().for_each(|held| held.sent = None);
                    }
                }
            }
        }
    }

    /// Sends the offsets that have moved, and forgets released partitions that the group has.
    fn commit(&mut self) {
        let mut period = COMMIT_PERIOD;
        self.held.retain(|_, held| {
            let Progress { settled, released } = *held.progress.lock();
            if !released {
                return true;
            }
            period = LAST_COMMIT_PAUSE;
            let since = held.released_at.get_or_insert_with(Instant::now);
            (self.committing || settled != held.sent) && since.elapsed() < LAST_COMMIT_PATIENCE
        });
        if self.committing || self.last_commit.is_some_and(|last| last.elapsed() < period) {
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
        self.committing = self.member.commit_with_metadata(moved.into_iter());
        self.last_commit = Some(Instant::now());
        if !self.committing {
            self.held.values_mut().for_each(|held| held.sent = None);
        }
    }

    fn hand_over(&mut self) {
        let Some((partitions, deadline)) = &self.handing_over else { return };
        let draining = partitions.iter().any(|partition| self.held.contains_key(partition));
        if draining && Instant::now() < *deadline {
            return;
        }
        self.held.retain(|partition, _| !partitions.contains(partition));
        self.handing_over = None;
        self.member.finish_revocation();
    }

    fn grant(&mut self) {
        let Some(granter) = self.granter.as_ref().filter(|it| !it.is_closed()) else { return };
        for partition in &self.assigned {
            if !self.held.contains_key(partition) {
                let progress = Arc::<Mutex<Progress>>::default();
                let claim =
                    PartitionClaim::new(self.origin.clone(), partition.clone(), progress.clone());
                let revoked = claim.revoked.clone();
                let held = Held { revoked, progress, sent: None, released_at: None };
                self.held.insert(partition.clone(), held);
                // If nobody receives it, dropping the claim releases it.
                let _ = granter.send(claim);
            }
        }
    }
}
