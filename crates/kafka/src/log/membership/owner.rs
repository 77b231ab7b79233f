//! The thread that turns the group's assignments into grants, and their release into hand-overs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::thread::park_timeout;
use std::time::{Duration, Instant};

use switchyard_model::{Offset, Record, topic_of};
use switchyard_storage::Grant;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::Logs;
use super::head::Head;
use super::subscription::Subscription;
use crate::consumer::catch_up::CutCount;
use crate::consumer::tail::Tails;
use crate::group::member::{GroupEvent, Member, Partition};
use crate::log::checkpoints::{CheckpointTopic, Position};

const TICK: Duration = Duration::from_millis(200);
/// The tick while a revoked grant is not yet released.
const DRAINING_TICK: Duration = Duration::from_millis(20);
const COMMIT_PERIOD: Duration = Duration::from_secs(1);

/// Dropping it leaves the group.
pub(super) struct Owner {
    member: Member,
    heads: Arc<Tails<Record>>,
    cuts: CutCount,
    checkpoints: Arc<CheckpointTopic>,
    granter: mpsc::UnboundedSender<Grant>,
    subscription: Subscription,
    /// The log of each followed topic.
    log_names: HashMap<String, String>,
    /// What the group says is ours.
    assigned: BTreeSet<Partition>,
    /// Grants that are not yet released.
    held: HashMap<Partition, Held>,
    /// Partitions that the group is waiting for, and when it may stop waiting.
    handing_over: Option<(Vec<Partition>, Instant)>,
    last_commit: Instant,
    commits_in_flight: usize,
}

struct Held {
    revoked: CancellationToken,
    released: CancellationToken,
    position: Arc<Position>,
    committed: Option<Offset>,
}

impl Owner {
    pub(super) fn new(
        member: Member,
        lever: Option<String>,
        heads: Arc<Tails<Record>>,
        cuts: CutCount,
        checkpoints: Arc<CheckpointTopic>,
        granter: mpsc::UnboundedSender<Grant>,
    ) -> Self {
        Self {
            subscription: Subscription::new(lever),
            log_names: HashMap::new(),
            member,
            heads,
            cuts,
            checkpoints,
            granter,
            assigned: BTreeSet::new(),
            held: HashMap::new(),
            handing_over: None,
            last_commit: Instant::now(),
            commits_in_flight: 0,
        }
    }

    /// Runs until `followed` loses its sender, or the storage closes, and then drains.
    pub(super) fn run(&mut self, mut followed: watch::Receiver<Logs>, closing: &CancellationToken) {
        self.member.wake_this_thread();
        while !closing.is_cancelled()
            && let Ok(changed) = followed.has_changed()
        {
            if changed {
                self.follow(followed.borrow_and_update().clone());
            }
            self.handle_events();
            self.collect_releases();
            self.hand_over();
            self.grant();
            let owns_nothing = self.assigned.is_empty() && self.handing_over.is_none();
            self.subscription.update(&self.member, owns_nothing);
            if self.commits_in_flight == 0 && self.last_commit.elapsed() >= COMMIT_PERIOD {
                self.commit_positions(|_| true);
                self.last_commit = Instant::now();
            }
            park_timeout(if self.handing_over.is_some() { DRAINING_TICK } else { TICK });
        }
        self.drain(closing);
    }

    fn drain(&mut self, closing: &CancellationToken) {
        self.held.values().for_each(|held| held.revoked.cancel());
        let deadline = Instant::now() + Grant::RELEASE_DEADLINE;
        loop {
            self.handle_events();
            self.collect_releases();
            self.hand_over();
            if self.held.is_empty() || closing.is_cancelled() || Instant::now() >= deadline {
                return;
            }
            park_timeout(DRAINING_TICK);
        }
    }

    fn follow(&mut self, logs: Logs) {
        self.log_names = logs.keys().map(|log| (topic_of(log).into(), log.clone())).collect();
        let topics = logs.iter().map(|(log, &partitions)| (topic_of(log).into(), partitions));
        self.subscription.set(topics.collect());
        for (partition, held) in &self.held {
            if !self.is_followed(partition) {
                held.revoked.cancel();
            }
        }
    }

    fn is_followed(&self, (log, partition): &Partition) -> bool {
        self.subscription.logs.get(log).is_some_and(|count| partition < count)
    }

    fn handle_events(&mut self) {
        for event in self.member.events() {
            match event {
                GroupEvent::Assigned(partitions) => {
                    self.assigned.extend(partitions);
                    self.subscription.on_rebalance();
                }
                GroupEvent::Lost(partitions) => {
                    self.revoke(&partitions);
                    self.subscription.on_loss();
                }
                GroupEvent::Revoked(partitions) => {
                    self.revoke(&partitions);
                    let deadline = Instant::now() + Grant::RELEASE_DEADLINE;
                    self.handing_over = Some((partitions, deadline));
                }
                GroupEvent::Committed(taken) => {
                    self.commits_in_flight = self.commits_in_flight.saturating_sub(1);
                    if !taken {
                        self.held.values_mut().for_each(|held| held.committed = None);
                    }
                }
            }
        }
    }

    fn revoke(&mut self, partitions: &[Partition]) {
        for partition in partitions {
            self.assigned.remove(partition);
            if let Some(held) = self.held.get(partition) {
                held.revoked.cancel();
            }
        }
    }

    fn collect_releases(&mut self) {
        if self.held.values().any(|held| held.released.is_cancelled()) {
            self.commit_positions(|held| held.released.is_cancelled());
            self.held.retain(|_, held| !held.released.is_cancelled());
        }
    }

    /// Lets the group go on once the revoked partitions are released. A log that is no longer
    /// followed is not waited for: nobody takes it over, and new logs would wait behind it.
    fn hand_over(&mut self) {
        let Some((partitions, deadline)) = &self.handing_over else { return };
        let draining = |partition| self.held.contains_key(partition) && self.is_followed(partition);
        if Instant::now() >= *deadline || !partitions.iter().any(draining) {
            self.handing_over = None;
            self.member.finish_revocation();
        }
    }

    fn grant(&mut self) {
        let due = |partition: &&Partition| {
            !self.held.contains_key(*partition) && self.is_followed(partition)
        };
        for (topic, partition) in self.assigned.iter().filter(due).cloned().collect::<Vec<_>>() {
            let Some(log) = self.log_names.get(&topic) else { continue };
            let held = Held {
                revoked: CancellationToken::new(),
                released: CancellationToken::new(),
                position: Arc::default(),
                committed: None,
            };
            // If nobody receives it, dropping the grant releases it.
            let _ = self.granter.send(Grant {
                log: log.clone(),
                partition,
                head: Box::new(Head {
                    tail: self.heads.open(&topic, partition).checked(),
                    cuts: self.cuts.clone(),
                }),
                checkpoints: self.checkpoints.of(log, partition, held.position.clone()),
                revoked: held.revoked.clone(),
                release: held.released.clone().drop_guard(),
            });
            self.held.insert((topic, partition), held);
        }
    }

    fn commit_positions(&mut self, chosen: impl Fn(&Held) -> bool) {
        let logs = &self.subscription.logs;
        let moved = self.held.iter_mut().filter_map(|(partition, held)| {
            let position = (*held.position.lock())?;
            let wanted = chosen(held) && logs.contains_key(&partition.0);
            (wanted && held.committed.replace(position) != Some(position))
                .then_some((partition, position))
        });
        self.commits_in_flight += usize::from(self.member.commit(moved));
    }
}
