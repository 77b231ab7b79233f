//! Logs that sources use to divide their work among replicas. The dispatcher's membership follows
//! them beside the Brokers' logs, so each of their partitions has one owner, and checkpoints.

use std::collections::BTreeMap;

use switchyard_storage::Grant;
use tokio::sync::{mpsc, watch};

/// By log: its partitions, and who takes their grants. A channel holds at most one grant for each.
type Followed = BTreeMap<String, (u32, mpsc::UnboundedSender<Grant>)>;

#[derive(Clone, Default)]
pub struct SourceLogs(watch::Sender<Followed>);

/// The log is followed until this is dropped.
pub struct FollowedLog {
    logs: SourceLogs,
    log: String,
    grants: mpsc::UnboundedReceiver<Grant>,
}

impl SourceLogs {
    /// Asks for this process's part of a log. It takes the place of any earlier follower.
    pub fn follow(&self, log: &str, partitions: u32) -> FollowedLog {
        let (sender, grants) = mpsc::unbounded_channel();
        self.0.send_modify(|logs| drop(logs.insert(log.into(), (partitions, sender))));
        FollowedLog { logs: self.clone(), log: log.into(), grants }
    }

    /// Changes whenever [`Self::partitions`] may have.
    pub fn subscribe(&self) -> watch::Receiver<impl Sized + use<>> {
        self.0.subscribe()
    }

    pub fn partitions(&self) -> BTreeMap<String, u32> {
        self.0.borrow().iter().map(|(log, (partitions, _))| (log.clone(), *partitions)).collect()
    }

    /// A grant that nobody follows is dropped, which releases its partition.
    pub fn hand_over(&self, grant: Grant) {
        if let Some((_, follower)) = self.0.borrow().get(&grant.log) {
            drop(follower.send(grant));
        }
    }
}

impl FollowedLog {
    /// `None` once another follower has taken its place. Safe to cancel.
    pub async fn next_grant(&mut self) -> Option<Grant> {
        self.grants.recv().await
    }
}

impl Drop for FollowedLog {
    fn drop(&mut self) {
        self.grants.close();
        self.logs.0.send_if_modified(|logs| {
            let is_ours = logs.get(&self.log).is_some_and(|(_, follower)| follower.is_closed());
            is_ours && logs.remove(&self.log).is_some()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_followed_while_its_latest_follower_lives() {
        let logs = SourceLogs::default();
        let (earlier, later) = (logs.follow("ticks", 1), logs.follow("ticks", 2));
        drop(earlier);
        assert_eq!(logs.partitions(), [("ticks".into(), 2)].into());
        let changes = logs.subscribe();
        drop(later);
        assert!(changes.has_changed().unwrap() && logs.partitions().is_empty());
    }
}
