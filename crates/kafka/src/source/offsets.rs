//! Fixing where a source's group starts.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::park_timeout;
use std::time::{Duration, Instant};

use switchyard_model::Offset;
use switchyard_storage::{Result, StorageError};
use tokio::sync::oneshot;

use crate::client::config::SESSION_TIMEOUT;
use crate::client::errors::closed;
use crate::connection::Connection;
use crate::group;
use crate::group::member::{GroupEvent, Member, Partition};

const TICK: Duration = Duration::from_millis(100);
/// Long enough for a group to give up on a member that has died.
const JOIN_PATIENCE: Duration = SESSION_TIMEOUT.saturating_mul(2);

impl Connection {
    /// Makes sure that the group will get every record written from now on. A partition with no
    /// offset is read from its beginning, so unless `earliest` each of those gets its end.
    pub async fn initialize_group(
        &self,
        topics: &[String],
        group: &str,
        earliest: bool,
    ) -> Result<()> {
        self.reach().await?;
        let mut refused = BTreeMap::new();
        for topic in topics {
            let committed = group::offsets::committed(&self.cluster, topic, group).await?;
            if earliest {
                continue;
            }
            let ends = (0..).zip(self.cluster.topic_bounds(topic).await?);
            let missing: BTreeMap<u32, Offset> = ends
                .filter(|(partition, _)| !committed.contains_key(partition))
                .map(|(partition, bounds)| (partition, bounds.end))
                .collect();
            if missing.is_empty() {
                continue;
            }
            match group::offsets::commit(&self.cluster, topic, group, &missing).await {
                // The group has members, and then Kafka takes offsets only from one of them.
                Err(StorageError::Invalid(_)) => {
                    refused.extend(missing.into_iter().map(|(at, end)| ((topic.clone(), at), end)));
                }
                other => other?,
            }
        }
        if refused.is_empty() { Ok(()) } else { self.commit_as_member(group, refused).await }
    }

    /// Joins the group for a moment. Members that read other topics keep their partitions.
    async fn commit_as_member(
        &self,
        group: &str,
        offsets: BTreeMap<Partition, Offset>,
    ) -> Result<()> {
        let (config, group) = (self.cluster.config.clone(), group.to_owned());
        let (closing, (answer, answered)) =
            (self.cluster.threads.closing.clone(), oneshot::channel());
        self.cluster.threads.spawn("kafka-source", move || {
            let deadline = Instant::now() + JOIN_PATIENCE;
            let given_up =
                || answer.is_closed() || closing.is_cancelled() || Instant::now() >= deadline;
            // The member has left by the time of the answer, so it holds up no reader.
            let outcome = Member::new(&config, &group).and_then(|member| {
                join_and_commit(member, &offsets, given_up).ok_or_else(|| {
                    StorageError::Invalid(format!(
                        "consumer group {group} cannot be joined to set its starting offsets; \
                         stop any other program that uses it"
                    ))
                })
            });
            drop(answer.send(outcome));
        })?;
        answered.await.map_err(|_| closed())?
    }
}

fn join_and_commit(
    mut member: Member,
    offsets: &BTreeMap<Partition, Offset>,
    given_up: impl Fn() -> bool,
) -> Option<()> {
    member.wake_this_thread();
    let topics: BTreeSet<_> = offsets.keys().map(|(topic, _)| topic.as_str()).collect();
    member.subscribe(&Vec::from_iter(topics));
    let (mut joined, mut committing) = (false, false);
    while !given_up() {
        for event in member.events() {
            match event {
                GroupEvent::Assigned(_) => joined = true,
                GroupEvent::Lost(_) => joined = false,
                GroupEvent::Revoked(_) => {}
                GroupEvent::Committed(true) => return Some(()),
                GroupEvent::Committed(false) => committing = false,
            }
        }
        member.finish_revocation();
        if joined && !committing {
            committing = member.commit(offsets.iter().map(|(partition, &at)| (partition, at)));
        }
        park_timeout(TICK);
    }
    None
}
